{{- if .Values.proxy.enabled }}
{{- $proxy := .Values.proxy }}
{{- if not $proxy.clusterRanges }}
{{- fail "proxy.clusterRanges is empty: list the cluster's pod, Service and node ranges, which the proxy is to refuse" }}
{{- end }}
{{- $upstream := $proxy.upstream }}
{{- if and $upstream.url (not $upstream.ranges) }}
{{- fail "proxy.upstream.ranges is empty: list the ranges of the upstream proxy's addresses, which the NetworkPolicy is to open" }}
{{- end }}
{{- range $proxy.privateRanges }}
{{- if regexMatch `^(169\.254\.|fe[89ab][0-9a-f]:)|/[0-6]$` . }}
{{- fail (printf "proxy.privateRanges has %s: name the range of one service, and never a link-local one" .) }}
{{- end }}
{{- end }}

{{- /* Most plugins filter after DNAT, and see the address behind the kubernetes Service. */}}
{{- $apiRanges := $proxy.apiServer.ranges }}
{{- $apiPort := $proxy.apiServer.port }}
{{- if not $apiRanges }}
{{- $slice := lookup "discovery.k8s.io/v1" "EndpointSlice" "default" "kubernetes" }}
{{- if not $slice }}
{{- fail "proxy.apiServer.ranges is empty and cannot be looked up: set it, and proxy.apiServer.port, from `kubectl get endpointslice kubernetes -n default`" }}
{{- end }}
{{- $apiPort = (first $slice.ports).port }}
{{- range $slice.endpoints }}
{{- $apiRanges = append $apiRanges (printf "%s/%s" (first .addresses) (ternary "128" "32" (eq $slice.addressType "IPv6"))) }}
{{- end }}
{{- end }}

{{- /* AWS's plugin filters before DNAT, and sees the Service's own address. That is the first one in the Service range. */}}
{{- $service := lookup "v1" "Service" "default" "kubernetes" }}
{{- $serviceIP := $proxy.apiServer.serviceIP | default (dig "spec" "clusterIP" "" $service) }}
{{- $serviceIPs := compact (list $serviceIP) }}
{{- if not $serviceIPs }}
{{- range $proxy.clusterRanges }}
{{- if regexMatch `(\.0|::)/` . }}
{{- $serviceIPs = append $serviceIPs (regexReplaceAll `0?/[0-9]+$` . "1") }}
{{- end }}
{{- end }}
{{- end }}

{{- /* The proxy itself refuses these ranges too. An exception must lie inside its block, so IPv6 ranges outside
2000::/3 are not listed. No block allows them. */}}
{{- $v4 := list "0.0.0.0/8" "10.0.0.0/8" "100.64.0.0/10" "127.0.0.0/8" "169.254.0.0/16" "172.16.0.0/12" "192.0.0.0/24" "192.168.0.0/16" "198.18.0.0/15" "224.0.0.0/4" "240.0.0.0/4" }}
{{- $v6 := list "2001::/32" "2002::/16" "3fff::/20" }}
{{- range concat $proxy.clusterRanges $proxy.blockedRanges }}
{{- if not (contains ":" .) }}
{{- $v4 = append $v4 . }}
{{- else if regexMatch "^[23][0-9a-f]{3}:" . }}
{{- $v6 = append $v6 . }}
{{- end }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandboxrun-proxy
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "sandboxrun.selector" "proxy" | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ .Values.sandboxNamespace | quote }}
          podSelector:
            matchLabels:
              sandboxrun.dev/network: proxy
      ports: [{protocol: TCP, port: 3128}]
    - from:
        - podSelector:
            matchLabels: {{- include "sandboxrun.selector" "controller" | nindent 14 }}
      ports: [{protocol: TCP, port: 3129}]
  # Each block has its own rule, because kube-router lets one block's exception override another block in the same rule.
  egress:
    - to: [{ipBlock: {cidr: 0.0.0.0/0, except: {{ uniq $v4 | toJson }}}}]
      ports: [{protocol: TCP}]
    - to: [{ipBlock: {cidr: "2000::/3", except: {{ uniq $v6 | toJson }}}}]
      ports: [{protocol: TCP}]
    {{- range $proxy.privateRanges }}
    - to: [{ipBlock: {cidr: {{ quote . }}}}]
      ports: [{protocol: TCP}]
    {{- end }}
    {{- if $upstream.url }}
    {{- range $upstream.ranges }}
    - to: [{ipBlock: {cidr: {{ quote . }}}}]
      ports: [{protocol: TCP, port: {{ regexFind "[0-9]+$" (trimSuffix "/" $upstream.url) }}}]
    {{- end }}
    {{- end }}
    {{- range $apiRanges }}
    - to: [{ipBlock: {cidr: {{ quote . }}}}]
      ports: [{protocol: TCP, port: {{ $apiPort }}}]
    {{- end }}
    {{- range $serviceIPs }}
    - to: [{ipBlock: {cidr: "{{ . }}/{{ ternary 128 32 (contains ":" .) }}"}}]
      ports: [{protocol: TCP, port: 443}]
    {{- end }}
    # The cluster's DNS may be pods, a Service's address or a cache on the node, so it is allowed at any address.
    - ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
      {{- with $proxy.nameservers }}
      to:
        {{- range . }}
        - ipBlock: {cidr: "{{ . }}/{{ ternary 128 32 (contains ":" .) }}"}
        {{- end }}
      {{- end }}
---
# The controller compares this with what it expects, and stops dispatch if they differ.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: allow-proxy
  namespace: {{ .Values.sandboxNamespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      sandboxrun.dev/network: proxy
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
          podSelector:
            matchLabels: {{- include "sandboxrun.selector" "proxy" | nindent 14 }}
      ports: [{protocol: TCP, port: 3128}]
{{- end }}
