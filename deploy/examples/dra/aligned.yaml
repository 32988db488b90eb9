# For `api: dra`: two devices below one PCIe root. To be next to a GPU or a NIC instead, give the
# second request that driver's class.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: fpga-aligned
spec:
  spec:
    devices:
      requests:
        - name: first
          exactly:
            deviceClassName: fpga.fpgaplugin.io
        - name: second
          exactly:
            deviceClassName: fpga.fpgaplugin.io
      constraints:
        - matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fpga-aligned
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - name: fpga
          resourceClaimTemplateName: fpga-aligned
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, 'echo "$FPGA_PCI_ADDRESSES are mine"']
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
