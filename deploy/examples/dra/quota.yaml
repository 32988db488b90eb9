# For `api: dra`: one FPGA for a namespace. Make a quota of this name in each team's namespace.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: fpga
spec:
  hard:
    fpga.fpgaplugin.io.deviceclass.resource.k8s.io/devices: 1
---
# A quota counts by class, and several classes lead to one device. So in a namespace that has the
# quota, this refuses each FPGA class that the quota does not count. A cluster needs it once.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fpga-quota
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: ResourceQuota}
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1] # claims of other versions are converted
        resources: [resourceclaims]
        operations: [CREATE]
  variables:
    - name: classes
      expression: >-
        object.spec.?devices.?requests.orValue([]).map(request, has(request.exactly)
        ? [request.exactly.deviceClassName]
        : request.firstAvailable.map(choice, choice.deviceClassName))
  validations:
    - expression: >-
        variables.classes.all(choices, choices.all(class,
        !("." + class).endsWith(".fpga.fpgaplugin.io")
        || (class + ".deviceclass.resource.k8s.io/devices") in params.spec.hard))
      message: this namespace may use only the FPGA classes that its quota fpga counts
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fpga-quota
spec:
  policyName: fpga-quota
  paramRef: {name: fpga, parameterNotFoundAction: Allow}
  validationActions: [Deny]
---
# A claim that loses its finalizer can be deleted under its pod. The quota then stops counting it,
# and the pod keeps the device. So that is left to those who may allocate, as the scheduler may.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fpga-quota-in-use
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: ResourceQuota}
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaims]
        operations: [UPDATE]
  variables:
    - name: protected
      expression: >-
        [oldObject, object].map(claim,
        "resource.kubernetes.io/delete-protection" in claim.metadata.?finalizers.orValue([]))
  validations:
    - expression: >-
        variables.protected != [true, false]
        || oldObject.?status.?allocation.?devices.?results.orValue([])
        .all(result, result.driver != "fpga.fpgaplugin.io")
        || authorizer.requestResource.subresource("status").check("update").allowed()
      message: a claim keeps its finalizer while it has an FPGA; end its pods instead
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fpga-quota-in-use
spec:
  policyName: fpga-quota-in-use
  paramRef: {name: fpga, parameterNotFoundAction: Allow}
  validationActions: [Deny]
