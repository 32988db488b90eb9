{{/*
Settings go in as variables, not arguments, so that a command run with `kubectl exec` sees the
same ones as the daemon. This is a map from setting to value; an empty value is left out.
*/}}
{{- define "fpgaplugin.settings" -}}
{{- $simulation := include "fpgaplugin.simulationDir" . -}}
config: /etc/fpgaplugin/config.yaml
mode: {{ .Values.mode }}
naming: {{ .Values.naming }}
api: {{ .Values.api }}
node-mode-annotation: {{ quote .Values.nodeModeAnnotation }}
plugin-dir: {{ print .Values.kubelet.rootDir "/device-plugins" | clean | quote }}
metrics-address: ":{{ .Values.metrics.port }}"
{{- if $simulation }}
sysfs-root: /simulation/sys
dev-root: /simulation/dev
host-dev-root: {{ print $simulation "/dev" | quote }}
{{- else }}
sysfs-root: /host/sys
dev-root: /host/dev
{{- end }}
{{- if .Values.cdi }}
cdi: "true"
{{- end }}
{{- if .Values.jtag }}
jtag: "true"
{{- end }}
{{- if .Values.stateDir }}
state-dir: /var/lib/fpgaplugin
{{- end }}
{{- if .Values.cgroupDir }}
cgroup-root: /host/cgroup
{{- end }}
{{- if include "fpgaplugin.store" . }}
bitstream-dir: /bitstreams
{{- end }}
{{- if .Values.hostRoot }}
host-root: /host/root
{{- end }}
{{- with include "fpgaplugin.clean" . }}
clean: {{ . }}
clean-between: {{ $.Values.cleanBetween | default "" | quote }}
{{- end }}
{{- if .Values.recover }}
recover: "true"
recover-after: {{ .Values.recoverAfter | default "" | quote }}
{{- end }}
{{- if eq .Values.api "dra" }}
{{- include "fpgaplugin.draSettings" . }}
{{- end }}
publish: {{ include "fpgaplugin.publish" . | quote }}
catalog-namespace: {{ include "fpgaplugin.catalogNamespace" . | quote }}
topo-sched-endpoint: {{ .Values.publish.schedulerEndpoint | quote }}
{{- end -}}

{{- define "fpgaplugin.env" -}}
- name: FPGAPLUGIN_NODE_NAME
  valueFrom:
    fieldRef:
      fieldPath: spec.nodeName
{{- range $setting, $value := include "fpgaplugin.settings" . | fromYaml }}
{{- if $value }}
- name: FPGAPLUGIN_{{ $setting | upper | replace "-" "_" }}
  value: {{ quote $value }}
{{- end }}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/*
The host's folders that the pod sees, by volume name. One marked `create` is made if missing.
The kubelet's folders keep their own paths, since DRA tells the kubelet a full socket path.
*/}}
{{- define "fpgaplugin.hostFolders" -}}
{{- $kubelet := clean .Values.kubelet.rootDir -}}
{{- $simulation := include "fpgaplugin.simulationDir" . -}}
device-plugins:
  host: {{ .Values.kubelet.devicePluginDir | quote }}
  pod: {{ print $kubelet "/device-plugins" | quote }}
pod-resources:
  host: {{ print $kubelet "/pod-resources" | quote }}
  readOnly: true
{{- if $simulation }}
simulation:
  host: {{ quote $simulation }}
  pod: /simulation
  create: {{ not (empty .Values.simulation.cards) }}
  readOnly: {{ not (or (include "fpgaplugin.changesCards" .) .Values.simulation.cards) }}
{{- else }}
{{- /*
Not one class's folder, which is missing until its driver loads. Not /sys whole either: older
runtimes leave the mounts below a read-only volume writable, and the host's cgroups are one.
*/}}
{{- $writable := list }}
{{- if include "fpgaplugin.store" . }}{{ $writable = list "devices" }}{{ end }}
{{- if include "fpgaplugin.upkeep" . }}{{ $writable = list "bus" "class" "devices" }}{{ end }}
{{- range list "bus" "class" "dev" "devices" "module" }}
sys-{{ . }}: {host: /sys/{{ . }}, pod: /host/sys/{{ . }}, readOnly: {{ not (has . $writable) }}}
{{- end }}
dev: {host: /dev, pod: /host/dev, readOnly: true}
{{- end }}
{{- with .Values.stateDir }}
state:
  {{- /* Simulated cards must not be remembered, and later missed, among the real ones. */}}
  host: {{ ternary . (print $simulation "-state") (empty $simulation) | quote }}
  pod: /var/lib/fpgaplugin
  create: true
{{- end }}
{{- with .Values.cgroupDir }}
cgroups: {host: {{ quote . }}, pod: /host/cgroup, readOnly: true}
{{- end }}
{{- if .Values.hostRoot }}
{{- /* It must follow the host, or it would keep every volume that is mounted now from unmounting. */}}
root: {host: /, pod: /host/root, readOnly: true, follows: true}
root-dev: {host: /dev, pod: /host/root/dev, follows: true}
root-sys: {host: /sys, pod: /host/root/sys}
{{- end }}
{{- if or .Values.cdi (eq .Values.api "dra") }}
cdi: {host: {{ quote .Values.cdiDir }}, pod: /var/run/cdi, create: true}
{{- end }}
{{- if eq .Values.api "dra" }}
plugins-registry:
  host: {{ print $kubelet "/plugins_registry" | quote }}
dra-plugin:
  host: {{ print $kubelet "/plugins/fpga.fpgaplugin.io" | quote }}
  create: true
{{- end }}
{{- end -}}

{{- define "fpgaplugin.securityContext" -}}
readOnlyRootFilesystem: true
{{- if or .Values.hostRoot (and (include "fpgaplugin.changesCards" .) (not (include "fpgaplugin.simulationDir" .))) }}
{{- /* To change a card is to open its nodes, which the device cgroup denies to any lesser pod. */}}
privileged: true
{{- else }}
allowPrivilegeEscalation: false
capabilities:
  drop: [ALL]
  {{- if .Values.simulation.cards }}
  add: [MKNOD]
  {{- end }}
seccompProfile:
  type: RuntimeDefault
{{- end }}
{{- with .Values.seLinuxOptions }}
seLinuxOptions:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "fpgaplugin.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) -}}
{{- if or (include "fpgaplugin.store" .) .Values.hostRoot -}}
{{- $_ := mergeOverwrite $resources (dict "limits" (dict "memory" .Values.programming.memoryLimit)) -}}
{{- end -}}
{{- toYaml $resources -}}
{{- end -}}
