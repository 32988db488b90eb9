{{- if and (include "fpgaplugin.usesDra" .) (.Values.dra).claimStatus }}
{{- $name := print (include "fpgaplugin.name" .) "-dra-status" }}
{{- $account := printf "system:serviceaccount:%s:%s" (include "fpgaplugin.namespace" .) (include "fpgaplugin.serviceAccount" .) -}}
# The right to patch a claim's status would let one node's pod allocate any device to any claim.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "fpgaplugin.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        resources: [resourceclaims/status]
        operations: [UPDATE]
  matchConditions:
    - name: fpgaplugin
      expression: request.userInfo.username == {{ quote $account }}
  variables:
    - name: nodes
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"].orValue([])
    - name: others
      expression: >-
        [object, oldObject].map(claim, claim.?status.?devices.orValue([]).filter(device,
        device.driver != "fpga.fpgaplugin.io" || !(device.pool in variables.nodes)))
  validations:
    - expression: >-
        variables.others[0] == variables.others[1]
        && object.?status.?allocation == oldObject.?status.?allocation
        && object.?status.?reservedFor == oldObject.?status.?reservedFor
      message: fpgaplugin may change only the status of its own node's devices
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "fpgaplugin.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
