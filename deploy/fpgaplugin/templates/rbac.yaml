{{- if include "fpgaplugin.needsAPI" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fpgaplugin.metadata" . | nindent 2 }}
{{- end }}
{{- $readable := list }}
{{- if .Values.nodeModeAnnotation }}{{ $readable = append $readable "nodes" }}{{ end }}
{{- $tellsPods := include "fpgaplugin.tellsPods" . }}
{{- /* Under DRA it is the claim that names the function, and the pods. */}}
{{- if and (or (include "fpgaplugin.store" .) (include "fpgaplugin.clean" .)) (contains "device-plugin" (include "fpgaplugin.apis" .)) }}{{ $readable = append $readable "pods" }}{{ end }}
{{- if or $readable $tellsPods }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "fpgaplugin.name" . }}
  labels:
    {{- include "fpgaplugin.labels" . | nindent 4 }}
rules:
  {{- with $readable }}
  - apiGroups: [""]
    resources: {{ toJson . }}
    verbs: [get]
  {{- end }}
  {{- if $tellsPods }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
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
