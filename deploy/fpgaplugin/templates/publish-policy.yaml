{{- /* RBAC cannot say "its own Node" or "these keys". A pod's token names its node, so a policy can. */ -}}

{{- define "fpgaplugin.publishPolicy" -}}
{{- $name := print (include "fpgaplugin.name" .root) "-" .resource -}}
{{- $account := printf "system:serviceaccount:%s:%s" (include "fpgaplugin.namespace" .root) (include "fpgaplugin.serviceAccount" .root) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "fpgaplugin.labels" .root | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "fpgaplugin.labels" .root | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [{{ .operation }}]
        resources: [{{ .resource }}]
  matchConditions:
    - name: is-fpgaplugin
      expression: request.userInfo.username == {{ quote $account }}
  variables:
    - name: ownNode
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
{{- end }}

{{- if or .Values.publish.labels .Values.publish.topology }}
---
{{ include "fpgaplugin.publishPolicy" (dict "root" . "resource" "nodes" "operation" "UPDATE") }}
    {{- range $part, $ours := dict "labels" "present|count|(vendor|model)(-count)?[.].+" "annotations" "topology" }}
    - name: {{ $part }}Kept
      expression: >-
        [[object.metadata.?{{ $part }}.orValue({}), oldObject.metadata.?{{ $part }}.orValue({})]]
        .all(both, both.all(side, side.all(key,
        key.matches('^fpgaplugin[.]io/({{ $ours }})$')
        || both[0][?key] == both[1][?key])))
    {{- end }}
  validations:
    - expression: object.metadata.name == variables.ownNode
      message: fpgaplugin may change only the Node that it runs on
      reason: Forbidden
    - expression: >-
        variables.labelsKept && variables.annotationsKept && object.spec == oldObject.spec
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
      message: fpgaplugin may change only its own labels and annotation
      reason: Forbidden
{{- end }}

{{- /* Programming also runs on releases that have no such policies. */}}
{{- $hasPolicies := semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
{{- if or .Values.publish.events (and (include "fpgaplugin.tellsPods" .) $hasPolicies) }}
---
{{ include "fpgaplugin.publishPolicy" (dict "root" . "resource" "events" "operation" "CREATE") }}
  validations:
    - expression: >-
        variables.ownNode != ''
        && object.?source.?host.orValue('') == variables.ownNode
        && object.?source.?component.orValue('') == 'fpgaplugin'
        && (object.involvedObject.kind == 'Pod'
        || object.involvedObject.kind == 'Node' && object.involvedObject.name == variables.ownNode)
      message: fpgaplugin may send events only in its own name, about pods and its own Node
      reason: Forbidden
{{- end }}
