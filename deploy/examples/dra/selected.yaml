# For `api: dra`: any device that has a certain function loaded.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: fpga-selected
spec:
  spec:
    devices:
      requests:
        - name: fpga
          exactly:
            deviceClassName: fpga.fpgaplugin.io
            selectors:
              - cel:
                  expression: device.attributes["fpga.fpgaplugin.io"].function == "f7df405cbd7acf7222f144b0b93acd18"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fpga-selected
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - name: fpga
          resourceClaimTemplateName: fpga-selected
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, 'echo "$FPGA_DEVICE_NODES is mine"']
          resources:
            claims:
              - name: fpga
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
