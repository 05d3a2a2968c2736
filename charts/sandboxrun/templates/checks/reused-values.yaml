{{- /*
With `helm upgrade --reuse-values`, an older release's defaults replace this chart's. Some of them are unsafe, and the
values that were added since are missing, which is how this check notices. Helm renders a subfolder first, so this
message comes before the error of any template that reads a missing value.
*/}}
{{- $addedValues := list "proof.firewall.mode" "proof.firewall.ports" "proof.firewall.port" "server.tlsEndsElsewhere" }}
{{- range $name := $addedValues }}
{{- $value := $.Values.AsMap }}
{{- range $key := splitList "." $name }}
{{- if not (and (kindIs "map" $value) (hasKey $value $key)) }}
{{- fail (printf "the value %s is missing: to upgrade from an older release, use --reset-then-reuse-values and not --reuse-values, and do not set that value to null" $name) }}
{{- end }}
{{- $value = get $value $key }}
{{- end }}
{{- end }}
