{{- range $group := include "ferrymq.groups" . | fromJsonArray }}
---
# The group address.
apiVersion: v1
kind: Service
metadata:
  name: {{ .id }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "ferrymq.labels" $ | nindent 4 }}
spec:
  selector: {{- toYaml .selector | nindent 4 }}
  # Service meshes guess a protocol from a port's name. Each of these takes TLS and plaintext alike.
  ports:
    - { name: name, port: 9876, targetPort: name, appProtocol: tcp }
    - { name: vip, port: 10909, targetPort: vip, appProtocol: tcp }
    - { name: broker, port: 10911, targetPort: broker, appProtocol: tcp }
    - { name: grpc, port: 8081, targetPort: grpc, appProtocol: tcp }
    - { name: http, port: 8180, targetPort: http, appProtocol: tcp }
---
# The pods' host names.
apiVersion: v1
kind: Service
metadata:
  name: {{ .id }}-peers
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "ferrymq.labels" $ | nindent 4 }}
    app.kubernetes.io/component: peers
spec:
  clusterIP: None
  # A pod becomes ready only after its peers have found it.
  publishNotReadyAddresses: true
  selector: {{- toYaml .selector | nindent 4 }}
  ports:
    - { name: peer, port: 10912, targetPort: peer, appProtocol: tcp }
    - { name: http, port: 8180, targetPort: http, appProtocol: tcp }
{{- if .external.address }}
---
# The group address for clients outside. The HTTP port stays inside.
apiVersion: v1
kind: Service
metadata:
  name: {{ .id }}-external
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "ferrymq.labels" $ | nindent 4 }}
  {{- with .external.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: LoadBalancer
  {{- with .external.sourceRanges }}
  loadBalancerSourceRanges: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector: {{- toYaml .selector | nindent 4 }}
  ports:
    - { name: name, port: 9876, targetPort: external-name, appProtocol: tcp }
    - { name: vip, port: 10909, targetPort: external-vip, appProtocol: tcp }
    - { name: broker, port: 10911, targetPort: external-broker, appProtocol: tcp }
    - { name: grpc, port: 8081, targetPort: external-grpc, appProtocol: tcp }
{{- end }}
{{- end }}
