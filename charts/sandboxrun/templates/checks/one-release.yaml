{{- /* The controllers of two releases would compete for every run. Helm refuses it too, but without saying why. */}}
{{- with lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" "sandboxrun-controller" }}
{{- $namespace := (first .subjects).namespace }}
{{- $release := dig "annotations" "meta.helm.sh/release-name" $.Release.Name .metadata }}
{{- if or (ne $namespace $.Release.Namespace) (ne $release $.Release.Name) }}
{{- fail (printf "a cluster holds one release of sandboxrun, and this one has one in the namespace %s: upgrade or uninstall that" $namespace) }}
{{- end }}
{{- end }}
