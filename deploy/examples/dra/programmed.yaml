# For `api: dra` with programming on: any device with a certain interface, loaded with nlb3.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: fpga-programmed
spec:
  spec:
    devices:
      requests:
        - name: fpga
          exactly:
            deviceClassName: fpga.fpgaplugin.io
            selectors:
              - cel:
                  expression: device.attributes["fpga.fpgaplugin.io"].interface == "69528db6eb31577a8c3668f9faa081f6"
      config:
        - opaque:
            driver: fpga.fpgaplugin.io
            parameters:
              function: nlb3 # a name or a function ID
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fpga-programmed
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - name: fpga
          resourceClaimTemplateName: fpga-programmed
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, 'echo "$FPGA_DEVICE_NODES has $FPGA_FUNCTION_IDS"']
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
