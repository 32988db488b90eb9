{{- if include "fpgaplugin.needsAPI" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fpgaplugin.metadata" . | nindent 2 }}
{{- end }}
{{- $readable := list }}
{{- if .Values.nodeModeAnnotation }}{{ $readable = append $readable "nodes" }}{{ end }}
{{- /* Under DRA it is the claim that names the function. */}}
{{- if and (include "fpgaplugin.bitstreamDir" .) (ne .Values.api "dra") }}{{ $readable = append $readable "pods" }}{{ end }}
{{- if $readable }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "fpgaplugin.name" . }}
  labels:
    {{- include "fpgaplugin.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: {{ toJson $readable }}
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "fpgaplugin.name" . }}
  labels:
    {{- include "fpgaplugin.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "fpgaplugin.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "fpgaplugin.serviceAccount" . }}
    namespace: {{ include "fpgaplugin.namespace" . | quote }}
{{- end }}
