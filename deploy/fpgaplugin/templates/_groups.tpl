{{/*
The `api` and `mode` of each DaemonSet, by the name of its node group. The name "" is that of the
DaemonSet for the nodes in no group.
*/}}
{{- define "fpgaplugin.groups" -}}
{{- $usual := pick .Values "api" "mode" -}}
{{- $groups := dict "" $usual -}}
{{- range $name, $own := .Values.nodeGroups -}}
{{- if kindIs "map" $own }}{{ $_ := set $groups $name (merge (dict) $own $usual) }}{{ end -}}
{{- end -}}
{{- toJson $groups -}}
{{- end -}}

{{/* "true" if any node may be served through DRA. */}}
{{- define "fpgaplugin.usesDra" -}}
{{- if has "dra" (include "fpgaplugin.apis" . | splitList " ") }}true{{ end -}}
{{- end -}}

{{- define "fpgaplugin.apis" -}}
{{- range include "fpgaplugin.groups" . | fromJson }}{{ .api }} {{ end -}}
{{- end -}}

{{/* The next helpers take the chart's context with a group's values, and its name as .Group. */}}

{{- define "fpgaplugin.daemonSetName" -}}
{{- include "fpgaplugin.name" . }}{{ with .Group }}-{{ . }}{{ end -}}
{{- end -}}

{{- define "fpgaplugin.groupLabel" -}}
{{- with .Group }}fpgaplugin.io/group: {{ quote . }}{{ end -}}
{{- end -}}

{{/* The given affinity, narrowed so that each node has the pod of exactly one DaemonSet. */}}
{{- define "fpgaplugin.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) -}}
{{- with without (include "fpgaplugin.groups" . | fromJson | keys | sortAlpha) "" -}}
{{- $rule := dict "key" "fpgaplugin.io/group" "operator" "NotIn" "values" . -}}
{{- with $.Group }}{{ $rule = merge (dict "operator" "In" "values" (list .)) $rule }}{{ end -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $terms := list -}}
{{- /* A node need fit only one term, so each gets the rule. */ -}}
{{- range dig "nodeAffinity" $required "nodeSelectorTerms" (list dict) $affinity -}}
{{- $terms = append $terms (set . "matchExpressions" (append (.matchExpressions | default list) $rule)) -}}
{{- end -}}
{{- $_ := mergeOverwrite $affinity (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) -}}
{{- end -}}
{{- with $affinity }}{{ toYaml . }}{{ end -}}
{{- end -}}
