# This tells the caller which line to add when a policy needs spec.requester. Security does not depend on it, because
# the controller denies such a run too.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sandboxrun-requester
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  # The API server takes up to 30 s to find a new kind of parameter.
  failurePolicy: Ignore
  paramKind: {apiVersion: sandboxrun.dev/v1alpha1, kind: SandboxPolicy}
  matchConstraints:
    {{- include "sandboxrun.matchDefaults" . | nindent 4 }}
    resourceRules:
      - {apiGroups: [sandboxrun.dev], apiVersions: ["*"], operations: [CREATE], resources: [sandboxruns], scope: "*"}
  matchConditions:
    - name: anonymous
      expression: "!has(object.spec.requester) && params.metadata.name == object.spec.policyName"
  validations:
    - expression: >-
        !params.spec.?approval.?required.orValue(false) && size(params.spec.?revoked.orValue([])) == 0
        && !params.spec.?budget.?perRequester.?maxConcurrent.hasValue()
        && !params.spec.?budget.?perRequester.?maxRuns.hasValue() && !params.spec.?budget.?perRequester.?maxCost.hasValue()
      messageExpression: >-
        'policy ' + params.metadata.name + ' must know who asks; add the line `requester: ' + request.userInfo.username
        + '` to the spec'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sandboxrun-requester
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  policyName: sandboxrun-requester
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
{{- $served := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $served = . }}
{{- end }}
{{- end }}
{{- if and $served .Values.admission.fillRequester }}
---
apiVersion: admissionregistration.k8s.io/{{ $served }}
kind: MutatingAdmissionPolicy
metadata:
  name: sandboxrun-requester
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  # If this fails, the run has no requester, just as on a cluster that lacks mutating policies.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    {{- include "sandboxrun.matchDefaults" . | nindent 4 }}
    resourceRules:
      - {apiGroups: [sandboxrun.dev], apiVersions: ["*"], operations: [CREATE], resources: [sandboxruns], scope: "*"}
  matchConditions:
    - {name: anonymous, expression: "has(object.spec) && !has(object.spec.requester)"}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "[JSONPatch{op: 'add', path: '/spec/requester', value: request.userInfo.username}]"
---
apiVersion: admissionregistration.k8s.io/{{ $served }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: sandboxrun-requester
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  policyName: sandboxrun-requester
{{- end }}
