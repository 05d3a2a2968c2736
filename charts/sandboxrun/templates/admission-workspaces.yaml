# This decides who may create and write a workspace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sandboxrun-workspaces
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "sandboxrun.matchDefaults" . | nindent 4 }}
    resourceRules:
      - {apiGroups: [sandboxrun.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [sandboxworkspaces], scope: "*"}
  variables:
    - {name: creating, expression: request.operation == 'CREATE'}
    - name: added
      expression: object.?spec.?writes.orValue([]).filter(write, variables.creating || !(write in oldObject.?spec.?writes.orValue([])))
    - name: stated
      expression: object.metadata.?annotations[?'sandboxrun.dev/caller'].orValue('')
    # The controller is trusted, and so is whoever restores a backup. Anyone who can write a status can already give a
    # workspace any files.
    - name: trusted
      expression: >-
        authorizer.group('sandboxrun.dev').resource('sandboxworkspaces').subresource('status').namespace(request.namespace)
        .check('patch').allowed()
    # These edits could change the files, hide the workspace or have it deleted. An approver's patch, which only asks to
    # read the files, is not among them.
    - name: changing
      expression: >-
        variables.creating || object.spec != oldObject.spec
        || object.metadata.?labels[?'sandboxrun.dev/owner'] != oldObject.metadata.?labels[?'sandboxrun.dev/owner']
        || object.metadata.?annotations[?'sandboxrun.dev/record'] != oldObject.metadata.?annotations[?'sandboxrun.dev/record']
        || object.metadata.?ownerReferences.orValue([]).exists(owner, !(owner in oldObject.metadata.?ownerReferences.orValue([])))
  validations:
    - expression: >-
        !variables.changing
        || authorizer.group('sandboxrun.dev').resource('sandboxpolicies').namespace(request.namespace)
        .name(object.spec.policyName).check('use').allowed()
        || (!variables.creating && size(variables.added) == 0 && variables.trusted)
      messageExpression: >-
        request.userInfo.username + ' may not use this workspace\'s policy in namespace ' + request.namespace
        + '; that needs the verb use on the SandboxPolicy, which the chart\'s agents value or a RoleBinding grants'
      reason: Forbidden
    - expression: variables.added.all(write, write.requester == request.userInfo.username) || (variables.creating && variables.trusted)
      messageExpression: "'the requester of a write must be the caller, ' + request.userInfo.username"
      reason: Forbidden
    - expression: >-
        variables.creating
        ? variables.stated == '' || variables.stated in request.userInfo.?extra[?'sandboxrun.dev/caller'].orValue([]) || variables.trusted
        : variables.stated == oldObject.metadata.?annotations[?'sandboxrun.dev/caller'].orValue('')
      message: >-
        only the HTTP service sets the annotation sandboxrun.dev/caller, and it cannot change; restoring such a workspace needs
        the verb patch on sandboxworkspaces/status
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sandboxrun-workspaces
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  policyName: sandboxrun-workspaces
  validationActions: [Deny]
