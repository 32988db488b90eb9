# For `api: dra` with taints on: a job on a cordoned or failed device. Apply it in one of the
# chart's dra.repairNamespaces. To choose the card, also select on `card` or `serial`.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: fpga-repair
spec:
  spec:
    devices:
      requests:
        - name: fpga
          exactly:
            deviceClassName: fpga.fpgaplugin.io
            selectors:
              - cel:
                  expression: device.attributes["fpga.fpgaplugin.io"].?fault.orValue("") != ""
            tolerations:
              - key: fpga.fpgaplugin.io/fault
                operator: Exists
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fpga-repair
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - name: fpga
          resourceClaimTemplateName: fpga-repair
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, 'echo "repairing $FPGA_PCI_ADDRESSES"']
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
