# No image is published: build deploy/Dockerfile, and push it to a registry of your own.
image:
  repository: ferrymq
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Each group is a StatefulSet behind a Service of its own. The first also keeps the cluster's route table, so add new
# ones at the end. A group may override anything under `defaults`.
groups:
  - name: broker-a

defaults:
  # 1, 3 or 5. A running group changes its members only with `ferrymq cluster add` and `remove`.
  nodes: 3
  # Any of docs/settings.md, such as `retention.age: 7d`.
  settings: {}
  # Kubernetes refuses to change these once the group exists.
  storage:
    size: 20Gi
    className: ""
  # No limit on CPU: a throttled leader misses its heartbeats.
  resources:
    requests: { cpu: 500m, memory: 1Gi }
  # `required` keeps a group's pods on separate hosts. `preferred` suits a test cluster with fewer than three.
  antiAffinity: required
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  # How long a stopping pod serves as usual, while its Service lets go of it.
  drainDelaySeconds: 5
  # A second Service, for clients outside Kubernetes. Routes give them `address`, so that name or IP address must lead
  # to this Service. Every group needs its own.
  external:
    address: ""
    annotations: {}
    sourceRanges: []

auth:
  adminKey: admin
  # Serves clients without credentials, who may then do anything.
  allowAnonymous: false
  # A Secret with the keys peer.secret and admin.secret, and for the ServiceMonitor metrics.user and metrics.secret.
  # Without it the chart makes one, and looks it up at each upgrade. `helm template`, and so Argo CD, cannot look up.
  existingSecret: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt, as cert-manager makes them. The certificate must name every group address.
  # Renewals need no restart.
  secretName: ""
  # With a certificate: `enforced`, or `permissive` to serve plaintext too.
  mode: enforced

# The first two are for the Prometheus Operator. Give them the labels that your Prometheus selects by.
monitoring:
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 15s
  rules:
    enabled: false
    labels: {}
  # A ConfigMap, for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: { grafana_dashboard: "1" }

clusterDomain: cluster.local
