{{- if include "fpgaplugin.usesDra" . }}
{{- /* One class for any FPGA, and one for each mode, since a quota can only name a class. */}}
{{- range $mode := list "" "af" "region" "region-devel" }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ with $mode }}{{ . }}.{{ end }}fpga.fpgaplugin.io
  labels:
    {{- include "fpgaplugin.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "fpga.fpgaplugin.io" &&
          {{- if $mode }}
          device.attributes["fpga.fpgaplugin.io"].mode == {{ quote $mode }}
          {{- else }}
          {{- /* A management node can reflash the card, so it has to be asked for by name. */}}
          device.attributes["fpga.fpgaplugin.io"].mode != "region-devel"
          {{- end }}
{{- end }}
{{- range $name, $resource := include "fpgaplugin.extendedResources" . | fromJson }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ include "fpgaplugin.className" $name | quote }}
  labels:
    {{- include "fpgaplugin.labels" $ | nindent 4 }}
spec:
  extendedResourceName: {{ quote $name }}
  selectors:
    - cel:
        expression: >-
          device.driver == "fpga.fpgaplugin.io" &&
          {{- if not (hasSuffix "devel" $.Values.mode) }}
          device.attributes["fpga.fpgaplugin.io"].mode != "region-devel" &&
          {{- end }}
          device.attributes["fpga.fpgaplugin.io"].?resource.orValue("") ==
          {{ include "fpgaplugin.attribute" ($resource.from | default $name) | quote }}
  {{- with $resource.function }}
  config:
    - opaque:
        driver: fpga.fpgaplugin.io
        parameters:
          function: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
