{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "fpgaplugin.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "fpgaplugin.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with an empty `from` admits everyone, so no peers must mean no rule. */}}
  {{- with .Values.networkPolicy.from }}
  ingress:
    - ports:
        - port: metrics
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
{{- end }}
