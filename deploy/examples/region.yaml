# For `mode: region`: the ports of one card that has the interface the resource is named after.
apiVersion: batch/v1
kind: Job
metadata:
  name: fpga-region
spec:
  template:
    # With programming on, this has a function loaded before the container starts:
    # metadata:
    #   annotations:
    #     fpgaplugin.io/function: nlb3
    spec:
      restartPolicy: Never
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
