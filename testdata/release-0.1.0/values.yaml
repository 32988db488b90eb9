image:
  repository: localhost/fpgaplugin
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # [{name: ...}]

# Everything goes here, wherever Helm keeps the release. A namespace that you make yourself
# needs the label pod-security.kubernetes.io/enforce=privileged, or the DaemonSet may get no pods.
namespace:
  name: fpgaplugin
  create: true

mode: af # af, region or region-devel
naming: id # id, or intel for the resource names of Intel's plugin
api: device-plugin # or dra

# Let a node's fpga.intel.com/device-plugin-mode annotation override `mode`. Adds `get` on nodes.
nodeModeAnnotation: false

# Grant devices through CDI, which lets non-root pods open them. Needs containerd 1.7 or CRI-O.
cdi: false
cdiDir: /var/run/cdi

# The daemon's config file. A change reaches the running pods, which are not replaced.
# Put IDs in quotes, as in device: "0x9038", or Helm would make numbers of them.
config: {}

# Where each node keeps its cordons, the cards it has seen and the bitstreams they rejected.
# "" keeps nothing.
stateDir: /var/lib/fpgaplugin

programming:
  # A folder of bitstreams on each node. Naming one makes the pod privileged and adds `get` on
  # pods. "none" says that no programming is wanted, which `naming: intel` in region mode asks.
  bitstreamDir: ""
  # Takes the place of resources.limits.memory: a whole bitstream is in memory while it loads.
  memoryLimit: 512Mi

publish:
  labels: false
  topology: false
  events: false
  schedulerEndpoint: "" # a URL that is sent the topology and the free devices

simulation:
  cards: 0 # above 0, each node gets this many simulated cards and its real ones are ignored
  ports: 1 # to a card; under xrt, only 1
  driver: dfl # dfl, opae or xrt
  # With no cards, a folder on each node where `fpgaplugin simulate init` has already been run.
  # With cards, where to put them instead of a folder under /run.
  hostPath: ""

kubelet:
  rootDir: /var/lib/kubelet # the kubelet's --root-dir
  devicePluginDir: /var/lib/kubelet/device-plugins # does not follow --root-dir

metrics:
  port: 9464
  podMonitor: # needs the Prometheus operator
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule: # needs the Prometheus operator
    enabled: false
    labels: {}

# Metrics name the pods that hold cards. This lets only the given peers read them.
networkPolicy:
  enabled: false
  from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

# The limit also covers a command that you run in the pod with `kubectl exec`.
resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 192Mi

probes:
  periodSeconds: 10
  timeoutSeconds: 5

maxUnavailable: 1 # nodes at a time in a rolling update; a number or a percentage
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
    effect: NoSchedule
affinity: {}
seLinuxOptions: {}
podAnnotations: {}
podLabels: {}
env: [] # more variables for the daemon, such as HTTPS_PROXY
