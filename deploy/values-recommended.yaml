# For a cluster that several teams share. docs/kubectl.md explains each part.
publish:
  events: true # tell a pod when its card fails, recovers or is drained

kubectl:
  tenants: # may use `kubectl fpga get resources`, `get functions` and `why`
    - {kind: Group, name: "system:authenticated"}
