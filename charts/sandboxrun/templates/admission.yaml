# This decides who may create a run, approve it and reply to its calls, and how large a run may be. The controller starts no run unless it has
# seen this policy refuse a forged one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sandboxrun-admission
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "sandboxrun.matchDefaults" . | nindent 4 }}
    resourceRules:
      - {apiGroups: [sandboxrun.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [sandboxruns], scope: "*"}
  variables:
    - {name: caller, expression: request.userInfo.username}
    - {name: creating, expression: request.operation == 'CREATE'}
    - name: approving
      expression: "!variables.creating && has(object.spec.approvedBy) && !has(oldObject.spec.approvedBy)"
    - name: policy
      # Without the namespace, the check would not see a RoleBinding.
      expression: >-
        authorizer.group('sandboxrun.dev').resource('sandboxpolicies').namespace(request.namespace)
        .name(object.spec.policyName)
    - name: stated
      expression: object.metadata.?annotations[?'sandboxrun.dev/caller'].orValue('')
    - name: words
      expression: >-
        (object.spec.?command.orValue([]) + object.spec.?args.orValue([]) + object.spec.?outputs.orValue([])).join('')
        + (has(object.spec.env) ? object.spec.env.map(name, name + object.spec.env[name]).join('') : '')
    - name: encoded
      expression: >-
        [object.spec.?codeBase64.orValue(''), object.spec.?stdinBase64.orValue('')]
        + object.spec.?files.orValue([]).map(file, file.?base64.orValue(''))
    - name: text
      expression: >-
        ([variables.words + object.spec.runtime + object.spec.policyName + object.spec.?code.orValue('')
          + object.spec.?stdin.orValue('') + object.spec.?resultSchema.orValue('')]
         + object.spec.?tools.orValue([]).map(tool, tool.name + tool.?parameters.orValue([]).join(''))
         + object.spec.?packages.orValue([]) + object.spec.?network.?allow.orValue([]) + variables.encoded
         + object.spec.?files.orValue([]).map(file,
             file.path + file.?text.orValue('') + file.?fromRun.?name.orValue('') + file.?fromRun.?path.orValue(''))
        ).join('')
    - name: notes
      expression: >-
        [object.metadata.?annotations.orValue({}), object.metadata.?labels.orValue({})]
        .map(notes, notes.map(key, key + notes[key]).join('')).join('')
    - name: replying
      expression: "has(object.spec.replies) ? variables.creating || object.spec.replies != oldObject.spec.?replies.orValue([]) : !variables.creating && has(oldObject.spec.replies)"
    - name: replies
      expression: object.spec.?replies.orValue([]).map(reply, reply.?valueJSON.orValue('') + reply.?error.orValue('')).join('')
    {{- range $name, $maxBytes := dict "text" 524288 "notes" 393216 "replies" 262144 }}
    - name: {{ $name }}Fits
      # etcd holds JSON, in which some characters take two bytes and some six. Most text is too short to need counting.
      expression: >-
        size(variables.{{ $name }}) * 6 <= {{ $maxBytes }} || (size(variables.{{ $name }}) <= {{ $maxBytes }}
        && size(bytes(variables.{{ $name }})) + size(variables.{{ $name }}.findAll('["\\\\\\n\\r\\t]'))
        + 5 * size(variables.{{ $name }}.findAll('[<>&\\x00-\\x08\\x0b\\x0c\\x0e-\\x1f]'))
        + 3 * size(variables.{{ $name }}.findAll('[\u2028\u2029]')) <= {{ $maxBytes }})
    {{- end }}
  validations:
    - expression: "!variables.creating || variables.policy.check('use').allowed()"
      messageExpression: >-
        variables.caller + ' may not use this run\'s policy in namespace ' + request.namespace
        + '; that needs the verb use on the SandboxPolicy, which the chart\'s agents value or a RoleBinding grants'
      reason: Forbidden
    - expression: "!variables.creating || object.spec.?requester.orValue(variables.caller) == variables.caller"
      messageExpression: "'spec.requester must be the caller; write `requester: ' + variables.caller + '`'"
      reason: Forbidden
    - expression: "!variables.creating || !has(object.spec.approvedBy)"
      message: spec.approvedBy cannot be set at creation; create the run, and then have it approved
      reason: Forbidden
    - expression: "!variables.approving || object.spec.approvedBy == variables.caller"
      messageExpression: "'spec.approvedBy must be the caller; write `approvedBy: ' + variables.caller + '`'"
      reason: Forbidden
    - expression: "!variables.approving || object.spec.?requester.orValue(variables.caller) != variables.caller"
      message: a run must name its requester, and be approved by someone else
      reason: Forbidden
    - expression: "!variables.approving || variables.policy.check('approve').allowed()"
      messageExpression: >-
        variables.caller + ' may not approve this run; that needs the verb approve on its SandboxPolicy in namespace '
        + request.namespace
      reason: Forbidden
    - expression: "!variables.approving || !has(object.spec.workspace) || oldObject.?status.?workspace.?before.hasValue()"
      message: the run's snapshot is not pinned yet; approve it once its reason is AwaitingApproval
      reason: Forbidden
    # An account that the service may act as cannot approve, or whoever stole the service's identity could approve too.
    - expression: >-
        !variables.approving || !variables.caller.matches('^system:serviceaccount:[^:]+:[^:]+$')
        || !authorizer.serviceAccount({{ .Release.Namespace | squote }}, 'sandboxrun-server').group('').resource('serviceaccounts')
        .namespace(variables.caller.split(':')[2]).name(variables.caller.split(':')[3]).check('impersonate').allowed()
      messageExpression: >-
        variables.caller + ' may not approve, because the HTTP service can act as it; approve as someone who is not among '
        + 'the chart\'s agents'
      reason: Forbidden
    - expression: >-
        variables.creating
        ? variables.stated == '' || variables.stated in request.userInfo.?extra[?'sandboxrun.dev/caller'].orValue([])
        : variables.stated == oldObject.metadata.?annotations[?'sandboxrun.dev/caller'].orValue('')
      message: only the HTTP service sets the annotation sandboxrun.dev/caller, and it cannot change
      reason: Forbidden
    # Several callers of the HTTP service can act as one account, so the caller must be the same too.
    - expression: >-
        !variables.replying || (!variables.creating && object.spec.?requester.orValue('') == variables.caller
        && request.userInfo.?extra[?'sandboxrun.dev/caller'].orValue([]).join('') == variables.stated)
      message: only the run's creator may write spec.replies, and only once the run exists
      reason: Forbidden
    - expression: "!variables.replying || variables.repliesFits"
      message: >-
        the replies are too large: their text may take 256 KiB as stored; upload a larger value to the policy's storage,
        and give its sha256
    - expression: "!variables.replying || !variables.repliesFits || !variables.replies.matches('[\\\\x7f-\\u009f\\ufffe\\uffff]')"
      message: a reply holds DEL, a C1 control character, U+FFFE or U+FFFF; write it as a \u escape in valueJSON
    {{- /* A JSON parser refuses a list of runs if one of them is too deep. CEL has no recursion, so the check is unrolled. */}}
    {{- $shallow := "type(v10) != map && type(v10) != list" }}
    {{- range $level := untilStep 9 -1 -1 }}
    {{- $shallow = printf "(type(v%[1]d) == map ? v%[1]d.map(k, dyn(k)) + v%[1]d.map(k, v%[1]d[k]) : type(v%[1]d) == list ? v%[1]d : []).all(v%[2]d, (type(v%[2]d) != string || !v%[2]d.matches('[\\\\x7f-\\u009f\\ufffe\\uffff]')) && %[3]s)" $level (add1 $level) $shallow }}
    {{- end }}
    - expression: {{ printf "!variables.replying || object.spec.?replies.orValue([]).all(reply, !has(reply.value) || (size(reply) == 2 && [reply.value].all(v0, %s)))" $shallow | toJson }}
      message: >-
        a reply's value may be ten levels deep, may hold no DEL or C1 control character, and goes with no other field but id;
        send any other value in valueJSON
    - expression: "!variables.creating || variables.textFits"
      message: >-
        the spec is too large: its text may take 512 KiB as stored, where <, >, & and control characters take six bytes
        each; send such text in base64, and larger files through the policy's storage
    - expression: variables.notesFits
      message: the labels and annotations are too large, and would leave no room for a result; keep them under 384 KiB
    - expression: >-
        !variables.creating || !variables.textFits || !variables.text.matches('[\\x7f-\u009f\ufffe\uffff]')
      message: >-
        the spec holds DEL, a C1 control character, U+FFFE or U+FFFF, which break `kubectl get -o yaml` for everyone;
        send that text in codeBase64, stdinBase64 or a file's base64
    - expression: "!variables.notesFits || !variables.notes.matches('[\\\\x7f-\\u009f\\ufffe\\uffff]')"
      message: an annotation holds DEL, a C1 control character, U+FFFE or U+FFFF; remove it
    - expression: "!variables.creating || !variables.words.contains('\\x00')"
      message: command, args, env and outputs cannot hold a NUL character; pass such data in stdin or a file
    - expression: >-
        !variables.creating || !variables.textFits || variables.encoded.all(text, text.matches('^[A-Za-z0-9+/\\s]*[=\\s]*$'))
      message: codeBase64, stdinBase64 or a file's base64 is not base64; encode it with the standard alphabet
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sandboxrun-admission
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  policyName: sandboxrun-admission
  validationActions: [Deny]
