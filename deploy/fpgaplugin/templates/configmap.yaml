{{- include "fpgaplugin.checkConfig" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fpgaplugin.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml (.Values.config | default dict) | nindent 4 }}
