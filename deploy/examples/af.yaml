# For `mode: af`: one port that already holds the function the resource is named after.
apiVersion: batch/v1
kind: Job
metadata:
  name: fpga-af
spec:
  template:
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
              intel.com/fpga-d8424dc4a4a3c413f89e433683f9040b: 1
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
