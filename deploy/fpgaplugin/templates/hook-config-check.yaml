{{- /* Every node shares the config, so the new image reads it before any node gets it. */ -}}
{{- $namespace := include "fpgaplugin.namespace" . }}
{{- if and .Release.IsUpgrade (or .Values.config .Values.env) }}
{{- if lookup "v1" "ConfigMap" $namespace (include "fpgaplugin.name" .) -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "fpgaplugin.name" . }}-config-check
  namespace: {{ quote $namespace }}
  annotations:
    {{- include "fpgaplugin.hookJob" "pre-upgrade" | nindent 4 }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      annotations: # the ConfigMap still has the old file
        fpgaplugin.io/config: {{ toYaml (.Values.config | default dict) | toJson }}
    spec:
      {{- include "fpgaplugin.hookPod" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        {{- range $group, $own := include "fpgaplugin.groups" . | fromJson }}
        - name: check{{ with $group }}-{{ . }}{{ end }}
          {{- include "fpgaplugin.plainContainer" $ | nindent 10 }}
          command:
            {{- include "fpgaplugin.hookCommand" . | nindent 12 }}
          args: [config, check]
          env:
            {{- include "fpgaplugin.env" (dict "Values" (mergeOverwrite (deepCopy $.Values) $own)) | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/fpgaplugin}
        {{- end }}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef:
                  fieldPath: metadata.annotations['fpgaplugin.io/config']
{{- end }}
{{- end }}
