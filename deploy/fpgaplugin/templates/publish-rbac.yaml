{{- if include "fpgaplugin.publish" . -}}
{{- $name := print (include "fpgaplugin.name" .) "-publish" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "fpgaplugin.labels" . | nindent 4 }}
rules:
  {{- if or .Values.publish.labels .Values.publish.topology }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  {{- end }}
  {{- if .Values.publish.events }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # `kubectl describe` finds a pod's events by its UID, which the kubelet does not tell.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "fpgaplugin.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "fpgaplugin.serviceAccount" . }}
    namespace: {{ include "fpgaplugin.namespace" . | quote }}
{{- end }}
