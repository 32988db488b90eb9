{{- /* Where the daemons publish for tenants. It has a namespace to itself, so that neither's rights reach anything else. */ -}}

{{- define "fpgaplugin.catalogNamespace" -}}
{{- if (.Values.kubectl).tenants }}{{ include "fpgaplugin.namespace" . }}-catalog{{ end -}}
{{- end -}}

{{- with $namespace := include "fpgaplugin.catalogNamespace" . }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels:
    {{- include "fpgaplugin.labels" $ | nindent 4 }}
{{- $account := dict "kind" "ServiceAccount" "name" (include "fpgaplugin.serviceAccount" $) "namespace" (include "fpgaplugin.namespace" $) }}
{{- $role := dict "root" $ "name" "catalog" "subjects" (list $account) }}
{{- include "fpgaplugin.grant" (merge (dict "namespace" $namespace "rights" (dict "configmaps" "create patch")) $role) }}
{{- /* A catalog names its Node as its owner, by UID, so that it goes when the Node does. */}}
{{- include "fpgaplugin.grant" (merge (dict "rights" (dict "nodes" "get")) $role) }}
---
{{ include "fpgaplugin.publishPolicy" (dict "root" $ "resource" "configmaps" "operation" "CREATE, UPDATE") }}
  validations:
    - expression: object.metadata.name == variables.ownNode
      message: fpgaplugin may write only the catalog of the node that it runs on
      reason: Forbidden
{{- end }}
