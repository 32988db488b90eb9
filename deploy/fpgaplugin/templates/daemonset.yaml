{{- range $group, $own := include "fpgaplugin.groups" . | fromJson }}
{{- $values := mergeOverwrite (deepCopy $.Values) $own }}
---
{{ include "fpgaplugin.daemonSet" (dict "Group" $group "Values" $values "Release" $.Release "Chart" $.Chart "Capabilities" $.Capabilities) }}
{{- end }}

{{- define "fpgaplugin.daemonSet" -}}
{{- $store := include "fpgaplugin.store" . -}}
{{- if and (eq .Values.naming "intel") (eq .Values.mode "region") (not $store) (not .Values.programming.bitstreamDir) }}
{{- fail "in region mode Intel's hook loaded each pod's function, and without it pods would start on whatever is loaded: set programming.bitstreamDir to the nodes' folder of bitstreams (Intel's is /srv/intel.com/fpga), or to none" }}
{{- end }}
{{- $folders := include "fpgaplugin.hostFolders" . | fromYaml -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "fpgaplugin.daemonSetName" . }}
  namespace: {{ include "fpgaplugin.namespace" . | quote }}
  labels:
    {{- include "fpgaplugin.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "fpgaplugin.selector" . | nindent 6 }}
      {{- with include "fpgaplugin.groupLabel" . }}{{ nindent 6 . }}{{ end }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # When two instances overlap, the old one's exit makes the kubelet drop the new one.
      maxSurge: 0
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- merge (include "fpgaplugin.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
        {{- with include "fpgaplugin.groupLabel" . }}{{ nindent 8 . }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- /* Always named: an upgrade that drops the field keeps the old account, which has gone. */}}
      serviceAccountName: {{ if include "fpgaplugin.needsAPI" . }}{{ include "fpgaplugin.serviceAccount" . }}{{ else }}default{{ end }}
      automountServiceAccountToken: {{ not (empty (include "fpgaplugin.needsAPI" .)) }}
      enableServiceLinks: false # a Service named fpgaplugin would set FPGAPLUGIN_* variables
      {{- if and (include "fpgaplugin.upkeep" .) (not (include "fpgaplugin.simulationDir" .)) }}
      hostPID: true # to see every process that has a card open
      {{- end }}
      terminationGracePeriodSeconds: 15
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with include "fpgaplugin.affinity" . }}
      affinity:
        {{- nindent 8 . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if .Values.simulation.cards }}
      initContainers:
        - name: simulate
          image: {{ include "fpgaplugin.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - simulate
            - init
            - /simulation
            - --cards={{ int .Values.simulation.cards }}
            - --ports={{ int .Values.simulation.ports }}
            - --driver={{ .Values.simulation.driver }}
            - --char-major=60 # set aside for local use, so no driver answers to it
          securityContext:
            {{- include "fpgaplugin.securityContext" . | nindent 12 }}
          resources:
            {{- include "fpgaplugin.resources" . | nindent 12 }}
          volumeMounts:
            - name: simulation
              mountPath: /simulation
      {{- end }}
      containers:
        - name: fpgaplugin
          image: {{ include "fpgaplugin.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env:
            {{- include "fpgaplugin.env" . | nindent 12 }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          startupProbe: # frequent, so that a rolling update does not wait a whole period per node
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 120
            periodSeconds: 1
            timeoutSeconds: {{ .Values.probes.timeoutSeconds }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 6
            {{- toYaml .Values.probes | nindent 12 }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            {{- toYaml .Values.probes | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- include "fpgaplugin.securityContext" . | nindent 12 }}
          resources:
            {{- include "fpgaplugin.resources" . | nindent 12 }}
          volumeMounts:
            - name: config
              mountPath: /etc/fpgaplugin
              readOnly: true
            - name: run
              mountPath: /run/fpgaplugin
            {{- range $name, $folder := $folders }}
            - name: {{ $name }}
              mountPath: {{ $folder.pod | default $folder.host | quote }}
              {{- if $folder.readOnly }}
              readOnly: true
              {{- end }}
              {{- if $folder.follows }}
              mountPropagation: HostToContainer
              {{- else if and $folder.readOnly (semverCompare ">=1.30-0" $.Capabilities.KubeVersion.Version) }}
              recursiveReadOnly: IfPossible
              {{- end }}
            {{- end }}
            {{- if .Values.hostRoot }}
            - name: root-tmp
              mountPath: /host/root/tmp
            {{- end }}
            {{- if $store }}
            - name: bitstreams
              mountPath: /bitstreams
              readOnly: true
              {{- if and (fromYaml $store).hostPath (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
              recursiveReadOnly: IfPossible
              {{- end }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "fpgaplugin.name" . }}
        - name: run # for the control socket
          emptyDir: {}
        {{- range $name, $folder := $folders }}
        - name: {{ $name }}
          hostPath:
            path: {{ quote $folder.host }}
            type: {{ if $folder.create }}DirectoryOrCreate{{ else }}Directory{{ end }}
        {{- end }}
        {{- if .Values.hostRoot }}
        - name: root-tmp
          emptyDir: {}
        {{- end }}
        {{- with $store }}
        - name: bitstreams
          {{- nindent 10 . }}
        {{- end }}
{{- end }}
