# Every option of the chart, for `make lint` and the black-box test.
image: { repository: registry.example.com/ferrymq, tag: test, pullSecrets: [registry] }
groups:
  - name: broker-a
    external: { address: a.example.com }
  - name: broker-b
    nodes: 1
    antiAffinity: preferred
    settings: { limits: { connections: 2000000 } }
    external: { address: b.example.com }
defaults:
  settings:
    segment_size: 8MiB
    limits.connections: 1000000
    timer.levels: [1s, 2s]
    topic: { auto_create: false }
  storage: { size: 1Gi, className: fast }
  nodeSelector: { disk: nvme }
  tolerations: [{ key: brokers, operator: Exists }]
  priorityClassName: high
  podAnnotations: { team: messaging }
  drainDelaySeconds: 1
  external: { annotations: { team: messaging }, sourceRanges: [192.0.2.0/24] }
auth: { adminKey: root }
tls: { secretName: certificate }
monitoring:
  serviceMonitor: { enabled: true, labels: { release: prometheus } }
  rules: { enabled: true }
  dashboard: { enabled: true }
