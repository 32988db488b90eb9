{{- if .Values.namespace.create -}}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "fpgaplugin.namespace" . | quote }}
  {{- if (include "fpgaplugin.store" . | fromYaml).persistentVolumeClaim }}
  annotations:
    helm.sh/resource-policy: keep # or uninstalling would delete the store's claim, and its builds
  {{- end }}
  labels:
    {{- include "fpgaplugin.labels" . | nindent 4 }}
    # The other levels forbid hostPath volumes, and the DaemonSet would silently get no pods.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
{{- end }}
