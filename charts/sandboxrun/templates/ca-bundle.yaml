{{- with .Values.caBundle }}
{{- $certificates := regexFindAll `-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----` . -1 }}
{{- if not $certificates }}
{{- fail "caBundle holds no PEM certificate: give the file's content, as with --set-file caBundle=ca.pem" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: sandboxrun-ca-bundle
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" $ | nindent 4 }}
data:
  # Only the certificates are copied, in case the file also holds a private key.
  ca.pem: {{ printf "%s\n" (join "\n" $certificates) | toJson }}
{{- end }}
