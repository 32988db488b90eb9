{{- if include "fpgaplugin.usesDra" . }}
{{- $name := print (include "fpgaplugin.name" .) "-dra" }}
{{- $account := include "fpgaplugin.serviceAccount" . }}
{{- $settings := include "fpgaplugin.draSettings" . | fromYaml }}
{{- $namespace := include "fpgaplugin.namespace" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "fpgaplugin.labels" . | nindent 4 }}
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  - apiGroups: [""]
    resources: [nodes] # for its UID: the Node owns its slices, which go when it does
    verbs: [get]
  {{- if hasKey $settings "claim-status" }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver] # which Kubernetes 1.36 and later ask for too
    resourceNames: [fpga.fpgaplugin.io]
    verbs: ["associated-node:patch"]
  {{- end }}
  {{- if hasKey $settings "pod-functions" }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "fpgaplugin.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ quote $namespace }}
---
# RBAC cannot tell one node's slices from another's. A pod's token names its node, so this can.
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
        resources: [resourceslices]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: fpgaplugin
      expression: request.userInfo.username == "system:serviceaccount:{{ $namespace }}:{{ $account }}"
  variables:
    # An update can change neither a slice's node nor its driver.
    - name: slice
      expression: 'request.operation == "DELETE" ? oldObject : object'
    - name: nodes
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"].orValue([])
  validations:
    - expression: variables.slice.spec.driver == "fpga.fpgaplugin.io"
      message: fpgaplugin may change only the slices of its own driver
    - expression: has(variables.slice.spec.nodeName) && variables.slice.spec.nodeName in variables.nodes
      message: fpgaplugin may change only the slices of the node that its pod runs on
    # Allocations name a pool and a device, so a slice in another node's pool would collide.
    - expression: request.operation == "DELETE" || variables.slice.spec.pool.name in variables.nodes
      message: fpgaplugin may publish only the pool that is named after its node
    # Policies see a slice after the fields of closed gates have been dropped from it.
    - expression: >-
        request.operation == "DELETE" || variables.slice.spec.?devices.orValue([]).all(device,
        has(device.taints) || device.?attributes[?"fault"].?string.orValue("") == "")
      message: a faulty device must have a taint, which needs the feature gate DRADeviceTaints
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
