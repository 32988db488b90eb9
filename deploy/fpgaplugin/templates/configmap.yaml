{{- /* The pod's variables and mounts decide these, so the file's word would be lost or wrong. */ -}}
{{- $taken := concat (include "fpgaplugin.settings" . | fromYaml | keys) (list "cdi" "cdi-dir" "state-dir" "bitstream-dir" "host-dev-root" "node-name") -}}
{{- range keys (.Values.config | default dict) -}}
{{- if has . $taken -}}
{{- fail (printf "config.%s cannot be set in the config file, because the chart sets it: use the chart's own value (see values.yaml)" .) -}}
{{- end -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fpgaplugin.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml (.Values.config | default dict) | nindent 4 }}
