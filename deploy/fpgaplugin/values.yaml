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

# Nodes with the label fpgaplugin.io/group=NAME get that group's `api` and `mode`, as in
# {next: {api: dra}}. See docs/upgrading.md.
nodeGroups: {}

# Let a node's fpga.intel.com/device-plugin-mode annotation override `mode`. Adds `get` on nodes.
nodeModeAnnotation: false

# Grant devices through CDI, which lets non-root pods open them. Needs containerd 1.7 or CRI-O.
cdi: false
cdiDir: /var/run/cdi

# Do not refuse `api: dra` before Kubernetes 1.34.2, or `cdi` before 1.29.
ignoreKubeVersion: false

# Grant each card's JTAG cable and debug nodes. A cable can replace the shell and write the flash.
jtag: false

# The daemon's config file. A change reaches the running pods, which are not replaced.
# Put IDs in quotes, as in device: "0x9038", or Helm would make numbers of them.
config: {}

# Where each node keeps its cordons and leases, the cards it has seen and the bitstreams they rejected.
# "" keeps nothing.
stateDir: /var/lib/fpgaplugin

# The host's cgroups, mounted read-only, show a force-deleted pod that still runs, so that its card
# is kept from the next pod. Use /sys/fs/cgroup, or under cgroup v1 /sys/fs/cgroup/pids.
cgroupDir: ""

# A store of bitstreams turns programming on. That makes the pod privileged, and lets it read pods.
# It tells pods what it loaded, in Events; with bitstreamDir, that also takes publish.events.
programming:
  # A folder on each node. "none" says that no programming is wanted, which `naming: intel` in
  # region mode asks.
  bitstreamDir: ""
  # Or any volume that every node can mount, as in {persistentVolumeClaim: {claimName: bitstreams}}.
  bitstreamVolume: {}
  # Who may add builds to that volume, as the subjects of a RoleBinding. See docs/publishing.md.
  publishers: []
  # The pod security context of the pod that writes for them, as in {runAsUser: 2000}.
  publisherSecurityContext: {}
  # Takes the place of resources.limits.memory: a whole bitstream is in memory while it loads.
  memoryLimit: 512Mi

# Run the host's own programs, such as the XRT that loads and resets Alveos. This makes the pod
# privileged, and mounts the host's root in it.
hostRoot: false

# Cleaning and recovery each need `stateDir`. They make the pod privileged, with the host's process
# IDs and a writable /sys, and let it create Events. See docs/cleaning.md.
clean: none # what is done to a card between two tenants: none, reset or wipe
cleanBetween: pods # or namespaces
recover: false # try to revive a failed card that nobody holds
recoverAfter: 30s # how long it is first left to mend itself

# For `api: dra`. docs/dra.md names the feature gate that each needs.
dra:
  # Write on each claim what its devices have loaded, or why they are not ready. Adds `patch` on
  # the status of claims.
  claimStatus: false
  # no-schedule keeps cordoned and failed devices listed, with a taint. evict also ends the pods on
  # a dead card.
  taints: none
  repairNamespaces: [] # where a claim that tolerates the taint is given such a device
  # These let pods ask for an extended resource, as under the device plugin. With programming on,
  # they add `get` on pods.
  aliasClasses: false # a DeviceClass for each of config.aliases
  resourceClasses: [] # and for these: [{name: RESOURCE, from: OTHER_RESOURCE, function: NAME}]

publish:
  labels: false
  topology: false
  events: false
  schedulerEndpoint: "" # a URL that is sent the topology and the free devices

# Who may use `kubectl fpga`. Each is a list of RBAC subjects, as in [{kind: Group, name: sre}].
kubectl:
  tenants: [] # see what they can ask for, and why their own pods wait; the daemons then publish that
  viewers: [] # read every card and its holders
  operators: [] # also cordon, drain and evict, with `kubectl exec` in the daemons' pods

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
