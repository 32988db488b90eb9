{{/* The name of the release's objects. */}}
{{- define "fpgaplugin.name" -}}
{{- $prefix := ternary "" "fpgaplugin-" (contains "fpgaplugin" .Release.Name) -}}
{{- print $prefix .Release.Name | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "fpgaplugin.namespace" -}}
{{- .Values.namespace.name -}}
{{- end -}}

{{- define "fpgaplugin.selector" -}}
app.kubernetes.io/name: fpgaplugin
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "fpgaplugin.labels" -}}
{{ include "fpgaplugin.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{/* What goes under `metadata` in a namespaced object. It ends inside `labels`. */}}
{{- define "fpgaplugin.metadata" -}}
name: {{ include "fpgaplugin.name" . }}
namespace: {{ include "fpgaplugin.namespace" . | quote }}
labels:
  {{- include "fpgaplugin.labels" . | nindent 2 }}
{{- end -}}

{{- define "fpgaplugin.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{- define "fpgaplugin.serviceAccount" -}}
{{- include "fpgaplugin.name" . -}}
{{- end -}}

{{/* The next helpers give an empty string when their feature is off. */}}

{{- define "fpgaplugin.bitstreamDir" -}}
{{- with .Values.programming.bitstreamDir }}{{ if ne . "none" }}{{ . }}{{ end }}{{ end -}}
{{- end -}}

{{- define "fpgaplugin.publish" -}}
{{- $chosen := list -}}
{{- range list "labels" "topology" "events" -}}
{{- if get $.Values.publish . }}{{ $chosen = append $chosen . }}{{ end -}}
{{- end -}}
{{- join "," $chosen -}}
{{- end -}}

{{- define "fpgaplugin.needsAPI" -}}
{{- $features := print (include "fpgaplugin.bitstreamDir" .) (include "fpgaplugin.publish" .) -}}
{{- if or $features .Values.nodeModeAnnotation (eq .Values.api "dra") }}true{{ end -}}
{{- end -}}

{{/*
The simulated node's folder on the host. `simulate init` leaves an existing node as it is, so
the default is named after the node's shape, and asking for another shape takes effect.
*/}}
{{- define "fpgaplugin.simulationDir" -}}
{{- with .Values.simulation -}}
{{- if .hostPath -}}
{{- clean .hostPath -}}
{{- else if .cards -}}
/run/fpgaplugin/simulated-{{ .driver }}-{{ int .cards }}x{{ int .ports }}
{{- end -}}
{{- end -}}
{{- end -}}
