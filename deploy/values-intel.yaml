# Values for taking over from Intel's FPGA device plugin; see docs/migration-intel.md.
naming: intel
nodeModeAnnotation: true

# As in Intel's DaemonSet. It matters only on nodes that enforce SELinux.
seLinuxOptions:
  type: container_device_plugin_t

# The -mode that Intel's plugin ran with: af, region or regiondevel.
mode: af

# In region mode, choose one:
# programming:
#   bitstreamDir: /srv/intel.com/fpga  # load functions from the folder that Intel's hook used
#   bitstreamDir: none                 # pods start on whatever is loaded
