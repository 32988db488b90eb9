{{- /*
A pod through which CI writes to the store. Whoever may create a pod in this namespace, or run a
command in the daemon's, is root on the nodes. So publishers may enter only this one, and it is a
StatefulSet's because a Role can only name a pod whose name is fixed.
*/ -}}
{{- if .Values.programming.publishers }}
{{- $store := include "fpgaplugin.store" . | fromYaml }}
{{- if or (not $store) (pick $store "hostPath" "emptyDir" "ephemeral" "image" "configMap" "secret" "projected") }}
{{- fail "programming.publishers needs a programming.bitstreamVolume that all nodes share and one pod can write, such as a PVC or NFS" }}
{{- end }}
{{- $name := print (include "fpgaplugin.name" . | trunc 46 | trimSuffix "-") "-store" }}
{{- $labels := dict "app.kubernetes.io/name" "fpgaplugin-store" "app.kubernetes.io/instance" .Release.Name }}
{{- $metadata := dict "name" $name "namespace" (include "fpgaplugin.namespace" .) "labels" $labels -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{ toJson $metadata }}
spec:
  serviceName: {{ $name }}
  podManagementPolicy: Parallel # or a pod that cannot start would never be replaced by an upgrade
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      {{- include "fpgaplugin.plainPod" . | nindent 6 }}
      automountServiceAccountToken: false
      securityContext: {{ .Values.programming.publisherSecurityContext | default dict | toJson }}
      containers:
        - name: store
          {{- include "fpgaplugin.plainContainer" . | nindent 10 }}
          command: [sleep, infinity]
          env:
            - {name: FPGAPLUGIN_BITSTREAM_DIR, value: /bitstreams}
          volumeMounts:
            - {name: bitstreams, mountPath: /bitstreams}
      volumes:
        - name: bitstreams
          {{- toYaml $store | nindent 10 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $metadata }}
rules:
  - apiGroups: [""]
    resources: [pods]
    resourceNames: [{{ $name }}-0]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/exec]
    resourceNames: [{{ $name }}-0]
    verbs: [get, create] # the first for WebSockets
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects: {{ toJson .Values.programming.publishers }}
{{- end }}
