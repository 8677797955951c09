{{- if .Values.monitoring.rules.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "ferrymq.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "ferrymq.labels" . | fromYaml) .Values.monitoring.rules.labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
