{{- if not .Values.auth.existingSecret }}
{{- $name := include "ferrymq.secret" . }}
{{- $earlier := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ferrymq.labels" . | nindent 4 }}
  annotations:
    # It outlasts an uninstall, as the volumes do.
    helm.sh/resource-policy: keep
# A tool that cannot look up renders new secrets each time. That is to fail, and not to part the running nodes.
immutable: true
data:
  metrics.user: {{ b64enc "prometheus" }}
  {{- range list "peer.secret" "admin.secret" "metrics.secret" }}
  {{ . }}: {{ get $earlier . | default (randAlphaNum 43 | b64enc) | quote }}
  {{- end }}
{{- end }}
