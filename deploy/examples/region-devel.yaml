# For `mode: region-devel`: a whole card, with the node that reprograms it, to work on with
# `kubectl exec`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fpga-region-devel
spec:
  strategy:
    type: Recreate # a rolling update would wait for a second card
  selector:
    matchLabels: {app: fpga-region-devel}
  template:
    metadata:
      labels: {app: fpga-region-devel}
    spec:
      containers:
        - name: main
          image: busybox:1.37
          command:
            - sh
            - -c
            - |
              for node in $(echo "$FPGA_DEVICE_NODES" | tr , ' '); do
                [ -w "$node" ] || { echo "cannot use $node: see Non-root pods in docs/install.md"; exit 1; }
                echo "$node is mine"
              done
              trap 'exit 0' TERM
              sleep inf & wait
          resources:
            limits:
              intel.com/fpga-69528db6eb31577a8c3668f9faa081f6: 1
              # An OPAE program also needs huge pages, and with them a memory limit:
              # hugepages-2Mi: 20Mi
              # memory: 256Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
