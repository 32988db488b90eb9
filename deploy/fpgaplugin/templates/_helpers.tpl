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

{{/* The source of the store's volume, if programming is on. */}}
{{- define "fpgaplugin.store" -}}
{{- $sources := dict -}}
{{- range $kind, $source := .Values.programming.bitstreamVolume -}}
{{- if kindIs "map" $source }}{{ $_ := set $sources $kind $source }}{{ end -}}
{{- end -}}
{{- with include "fpgaplugin.bitstreamDir" . -}}
{{- if $sources }}{{ fail "programming.bitstreamDir and programming.bitstreamVolume exclude each other: empty one of them" }}{{ end -}}
{{- $sources = dict "hostPath" (dict "path" . "type" "DirectoryOrCreate") -}}
{{- end -}}
{{- if gt (len $sources) 1 -}}
{{- fail (printf "programming.bitstreamVolume takes one source, but has %s: set the others to null, with --reset-then-reuse-values" (keys $sources | sortAlpha | join " and ")) -}}
{{- end -}}
{{- with $sources }}{{ toYaml . }}{{ end -}}
{{- end -}}

{{- define "fpgaplugin.clean" -}}
{{- with .Values.clean }}{{ if ne . "none" }}{{ . }}{{ end }}{{ end -}}
{{- end -}}

{{/* Whether the daemon cleans or recovers cards. */}}
{{- define "fpgaplugin.upkeep" -}}
{{- if or (include "fpgaplugin.clean" .) .Values.recover -}}
{{- if not .Values.stateDir }}{{ fail "clean and recover need stateDir, to know of each card after a restart" }}{{ end -}}
true
{{- end -}}
{{- end -}}

{{/* Whether the daemon changes cards. */}}
{{- define "fpgaplugin.changesCards" -}}
{{- if or (include "fpgaplugin.store" .) (include "fpgaplugin.upkeep" .) }}true{{ end -}}
{{- end -}}

{{/*
Whether it may tell pods of those changes without `publish.events`. A bitstreamDir did not bring
that right in release 0.1.0, and an upgrade adds none.
*/}}
{{- define "fpgaplugin.tellsPods" -}}
{{- $volume := and (include "fpgaplugin.store" .) (not (include "fpgaplugin.bitstreamDir" .)) -}}
{{- if or $volume (include "fpgaplugin.upkeep" .) }}true{{ end -}}
{{- end -}}

{{- define "fpgaplugin.publish" -}}
{{- $chosen := list -}}
{{- range list "labels" "topology" "events" -}}
{{- if get $.Values.publish . }}{{ $chosen = append $chosen . }}{{ end -}}
{{- end -}}
{{- join "," $chosen -}}
{{- end -}}

{{- define "fpgaplugin.needsAPI" -}}
{{- $features := print (include "fpgaplugin.changesCards" .) (include "fpgaplugin.publish" .) -}}
{{- if or $features (.Values.kubectl).tenants .Values.nodeModeAnnotation (include "fpgaplugin.usesDra" .) }}true{{ end -}}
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

{{/* For a container that is not the daemon's, and needs nothing of its node. */}}
{{- define "fpgaplugin.plainContainer" -}}
image: {{ include "fpgaplugin.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
resources:
  {{- include "fpgaplugin.resources" . | nindent 2 }}
{{- end -}}

{{/* For its pod, which prefers a node of the daemon's, since that has the image. */}}
{{- define "fpgaplugin.plainPod" -}}
enableServiceLinks: false
terminationGracePeriodSeconds: 1
nodeSelector: {kubernetes.io/os: linux}
tolerations: {{ .Values.tolerations | default list | toJson }}
imagePullSecrets: {{ .Values.image.pullSecrets | default list | toJson }}
affinity:
  podAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              {{- include "fpgaplugin.selector" . | nindent 14 }}
{{- end -}}
