{{- $groups := include "ferrymq.groups" . | fromJsonArray }}
{{- range $group := $groups }}
{{- $peers := list }}
{{- range $ordinal, $port := .peerPorts }}
  {{- $peers = append $peers (printf "%d=%s" (add1 $ordinal) $port) }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .id }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "ferrymq.labels" $ | nindent 4 }}
spec:
  serviceName: {{ .id }}-peers
  replicas: {{ len .peerPorts }}
  # No pod is ready without a majority, so they cannot start one by one. Updates still go one by one.
  podManagementPolicy: Parallel
  updateStrategy: { type: RollingUpdate }
  # Cluster DNS keeps a pod's old address for up to 30 s. Both peers must find it before the next one stops.
  minReadySeconds: 30
  selector:
    matchLabels: {{- toYaml .selector | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml .selector | nindent 8 }}
      {{- with .podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "ferrymq.pod" $ | nindent 6 }}
      # After the delay, a node moves its clients off for up to 6 s, and then flushes for up to 15 s.
      terminationGracePeriodSeconds: {{ add .drainDelaySeconds 30 }}
      {{- with .priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" .selector) }}
      affinity:
        podAntiAffinity:
          {{- if eq .antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - {{- toYaml $apart | nindent 14 }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {{- toYaml $apart | nindent 16 }}
          {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- toYaml .selector | nindent 14 }}
      containers:
        - name: ferrymq
          {{- include "ferrymq.container" $ | nindent 10 }}
          # Pods count from 0, and nodes from 1.
          command: [sh, -c, 'exec ferrymq serve --node-id "$((${POD_NAME##*-} + 1))" "$@"', ferrymq]
          # The last value of a key wins, so the group's own settings come last.
          args:
            - --set=group={{ .name }}
            - --set=listen=0.0.0.0
            - --set=advertise=$(POD_NAME).{{ .domain }}
            - --set=group_address={{ .address }}
            - --set=peers={{ join "," $peers }}
            {{- if ne .name (first $groups).name }}
            - --set=control={{ join "," (first $groups).peerPorts }}
            {{- end }}
            - --set=drain_delay={{ int .drainDelaySeconds }}s
            - --set=peer.secret_file=/etc/ferrymq/secrets/peer.secret
            - --set=auth.admin_key={{ $.Values.auth.adminKey }}
            - --set=auth.admin_secret_file=/etc/ferrymq/secrets/admin.secret
            - --set=allow_anonymous={{ $.Values.auth.allowAnonymous }}
            {{- if $.Values.tls.secretName }}
            - --set=tls.certificate=/etc/ferrymq/tls/tls.crt
            - --set=tls.key=/etc/ferrymq/tls/tls.key
            - --set=tls.mode={{ $.Values.tls.mode }}
            {{- end }}
            {{- with .external.address }}
            - --set=listeners.external.advertise={{ . }}
            - --set=listeners.external.group_address={{ . }}
            - --set=listeners.external.ports.name=19876
            - --set=listeners.external.ports.broker=20911
            - --set=listeners.external.ports.grpc=18081
            - --set=listeners.external.advertised_ports.broker=10911
            - --set=listeners.external.advertised_ports.grpc=8081
            - --set=listeners.external.drain_delay={{ int $group.drainDelaySeconds }}s
            {{- end }}
            {{- with include "ferrymq.settings" .settings | trim }}
            {{- . | nindent 12 }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            {{- include "ferrymq.administrator" (list $ .) | nindent 12 }}
          ports:
            - { name: name, containerPort: 9876 }
            - { name: vip, containerPort: 10909 }
            - { name: broker, containerPort: 10911 }
            - { name: grpc, containerPort: 8081 }
            - { name: peer, containerPort: 10912 }
            - { name: http, containerPort: 8180 }
            {{- if .external.address }}
            - { name: external-name, containerPort: 19876 }
            - { name: external-vip, containerPort: 20909 }
            - { name: external-broker, containerPort: 20911 }
            - { name: external-grpc, containerPort: 18081 }
            {{- end }}
          readinessProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # It is answered before the disk is opened, and without a majority, so no start is too slow for it.
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .resources | nindent 12 }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/ferrymq }
            {{- include "ferrymq.mounts" $ | nindent 12 }}
      volumes: {{- include "ferrymq.volumes" $ | nindent 8 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .storage.size | quote }} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .id }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "ferrymq.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- toYaml .selector | nindent 6 }}
{{- end }}
