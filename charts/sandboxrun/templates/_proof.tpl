{{/* This is true if the node firewall is installed. It has rights on the node, so by default it is left out unless
code may get sockets. */}}
{{- define "sandboxrun.hasFirewall" -}}
{{- $specs := values .Values.policies }}
{{- if .Values.defaultPolicy.enabled }}{{ $specs = append $specs .Values.defaultPolicy.spec }}{{ end }}
{{- $hasSockets := .Values.proxy.enabled }}
{{- range compact $specs }}
{{- if without (.networkModes | default list) "None" }}{{ $hasSockets = true }}{{ end }}
{{- end }}
{{- $mode := .Values.proof.firewall.mode }}
{{- if or (eq $mode "always") (and (eq $mode "auto") $hasSockets) }}true{{ end }}
{{- end }}

{{/* This puts a DaemonSet's pods on every node that may run sandboxes. */}}
{{- define "sandboxrun.sandboxNodes" -}}
{{- with .Values.proof.nodeSelector -}}
nodeSelector: {{ toJson . }}
{{ end -}}
# A policy or its RuntimeClass may tolerate any taint.
tolerations: {{ .Values.proof.tolerations | default (list (dict "operator" "Exists")) | toJson }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        # Neither a sandbox nor a DaemonSet's pod can run on the nodes that this leaves out.
        - matchExpressions:
            - {key: kubernetes.io/os, operator: NotIn, values: [windows]}
            - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
            - {key: type, operator: NotIn, values: [virtual-kubelet]}
{{- end }}
