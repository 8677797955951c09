{{- if .Values.monitoring.serviceMonitor.enabled }}
{{- $name := include "ferrymq.name" . }}
{{- $secret := include "ferrymq.secret" . | quote }}
{{- $first := include "ferrymq.groups" . | fromJsonArray | first }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "ferrymq.labels" . | fromYaml) .Values.monitoring.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ferrymq
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
      app.kubernetes.io/component: peers
  endpoints:
    - port: http
      interval: {{ .Values.monitoring.serviceMonitor.interval }}
      basicAuth:
        username: { name: {{ $secret }}, key: metrics.user }
        password: { name: {{ $secret }}, key: metrics.secret }
      {{- with .Values.tls.secretName }}
      scheme: https
      tlsConfig:
        serverName: {{ $first.address }}
        ca:
          secret: { name: {{ quote . }}, key: ca.crt }
      {{- end }}
      # The dashboard and the rules take a job for one cluster. A pod keeps its name, but not its address.
      relabelings:
        - { action: replace, targetLabel: job, replacement: {{ printf "%s/%s" .Release.Namespace $name | quote }} }
        - { action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name] }
---
# Gives Prometheus a user of its own, which can read no message and change nothing.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-observer
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ferrymq.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- include "ferrymq.labels" . | nindent 8 }}
    spec:
      {{- include "ferrymq.pod" . | nindent 6 }}
      restartPolicy: Never
      {{- with $first.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $first.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: observer
          {{- include "ferrymq.container" . | nindent 10 }}
          command: [ferrymq-observer, $(METRICS_USER), /etc/ferrymq/secrets/metrics.secret]
          env:
            - name: METRICS_USER
              valueFrom:
                secretKeyRef: { name: {{ $secret }}, key: metrics.user }
            {{- include "ferrymq.administrator" (list . $first) | nindent 12 }}
          resources:
            requests: { cpu: 10m, memory: 64Mi }
          volumeMounts: {{- include "ferrymq.mounts" . | nindent 12 }}
      volumes: {{- include "ferrymq.volumes" . | nindent 8 }}
{{- end }}
