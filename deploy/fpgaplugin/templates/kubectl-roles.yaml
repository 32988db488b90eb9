{{- /* Who may use `kubectl fpga`, and for what. docs/kubectl.md explains the three roles. */ -}}

{{/* A role and its binding. With no `namespace` they are the cluster's. */}}
{{- define "fpgaplugin.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
{{- $name := print (include "fpgaplugin.name" .root) "-" .name -}}
{{- $metadata := dict "name" $name "labels" (include "fpgaplugin.labels" .root | fromYaml) -}}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end -}}
{{- $rules := list -}}
{{- range $resource, $verbs := .rights -}}
{{- $parts := splitn "." 2 $resource -}}
{{- $rule := dict "apiGroups" (list ($parts._1 | default "")) "resources" (list $parts._0) -}}
{{- $rules = append $rules (set $rule "verbs" (splitList " " $verbs)) -}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ dict "metadata" $metadata "rules" $rules | toYaml }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ dict "metadata" $metadata "subjects" .subjects | toYaml }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
{{- end -}}

{{- $own := include "fpgaplugin.namespace" . -}}
{{- $classes := "deviceclasses.resource.k8s.io" -}}

{{- with (.Values.kubectl).tenants }}
{{- /* Nothing in the daemons' own namespace: any way to a daemon leads to /metrics, which names pods. */}}
{{- $role := dict "root" $ "name" "tenant" "subjects" . }}
{{- include "fpgaplugin.grant" (merge (dict "namespace" (include "fpgaplugin.catalogNamespace" $) "rights" (dict "configmaps" "list")) $role) }}
{{- include "fpgaplugin.grant" (merge (dict "rights" (dict $classes "list")) $role) }}
{{- end }}

{{- with concat ((.Values.kubectl).viewers | default list) ((.Values.kubectl).operators | default list) }}
{{- $role := dict "root" $ "name" "viewer" "subjects" . }}
{{- include "fpgaplugin.grant" (merge (dict "namespace" $own "rights" (dict "pods" "get list" "pods/proxy" "get")) $role) }}
{{- include "fpgaplugin.grant" (merge (dict "rights" (dict "nodes" "list" $classes "list")) $role) }}
{{- end }}

{{- with (.Values.kubectl).operators }}
{{- $role := dict "root" $ "name" "operator" "subjects" . }}
{{- /* kubectl opens a WebSocket with GET, and the older protocol with POST. */}}
{{- include "fpgaplugin.grant" (merge (dict "namespace" $own "rights" (dict "pods/exec" "get create")) $role) }}
{{- include "fpgaplugin.grant" (merge (dict "rights" (dict "pods" "get" "pods/eviction" "create")) $role) }}
{{- end }}
