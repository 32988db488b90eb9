{{- if .Values.metrics.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "fpgaplugin.metadata" . | nindent 2 }}
    {{- with .Values.metrics.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "fpgaplugin.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.metrics.podMonitor.interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        # The pod's address changes at every update, and would start new series each time.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
{{- end }}
