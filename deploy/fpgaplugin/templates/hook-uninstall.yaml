{{- /* Refuses to strand pods that have claims, and takes the labels off the Nodes. */ -}}
{{- $claims := include "fpgaplugin.usesDra" . }}
{{- if or $claims .Values.publish.labels .Values.publish.topology }}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- $name := print (include "fpgaplugin.name" .) "-uninstall" }}
{{- $namespace := include "fpgaplugin.namespace" . }}
{{- $daemonSets := list }}
{{- range $group, $_ := include "fpgaplugin.groups" . | fromJson }}
{{- $daemonSets = append $daemonSets (include "fpgaplugin.daemonSetName" (dict "Group" $group "Release" $.Release)) }}
{{- end }}
{{- /* These rights exist only while the Job runs. */}}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  annotations: {{ toJson $hook }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: {{ toJson $daemonSets }}
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods] # in every namespace, to leave another release's nodes their labels
    verbs: [list]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, patch]
  {{- if $claims }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  annotations: {{ toJson $hook }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ quote $namespace }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  annotations:
    {{- include "fpgaplugin.hookJob" "pre-delete" | nindent 4 }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      {{- include "fpgaplugin.hookPod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      containers:
        - name: pre-delete
          {{- include "fpgaplugin.plainContainer" . | nindent 10 }}
          command:
            {{- include "fpgaplugin.hookCommand" . | nindent 12 }}
          args:
            - pre-delete
            - --namespace={{ $namespace }}
            {{- if $claims }}
            - --claims
            {{- end }}
            {{- toYaml $daemonSets | nindent 12 }}
{{- end }}
{{- end }}
