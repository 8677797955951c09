# Three nodes behind HAProxy. Clients on the host use 127.0.0.1, and those on the network `ferrymq` the name `ferrymq`.
#
#   docker compose up --detach --wait
#   docker compose run --rm cli cluster status
#   docker compose --profile monitoring up --detach

name: ferrymq

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: { driver: local }

x-ferrymq: &ferrymq
  <<: *confined
  image: ferrymq:local
  pull_policy: never
  read_only: true

x-node: &node
  <<: *ferrymq
  restart: unless-stopped
  # A stop drains for up to 8 s, and then flushes for up to 15 s.
  stop_grace_period: 30s
  depends_on:
    secrets: { condition: service_completed_successfully }

x-settings: &settings
  FERRYMQ_LISTEN: 0.0.0.0
  FERRYMQ_PEERS: 1=ferrymq-1:10912,2=ferrymq-2:10912,3=ferrymq-3:10912
  FERRYMQ_GROUP_ADDRESS: ferrymq
  FERRYMQ_PEER_SECRET_FILE: /etc/ferrymq/secrets/peer.secret
  FERRYMQ_AUTH_ADMIN_KEY: admin
  FERRYMQ_AUTH_ADMIN_SECRET_FILE: /etc/ferrymq/secrets/admin.secret
  FERRYMQ_ALLOW_ANONYMOUS: ${FERRYMQ_ALLOW_ANONYMOUS:-false}
  # The host cannot resolve the name above, so its clients come through ports of their own, and get other routes.
  FERRYMQ_LISTENERS_HOST_ADVERTISE: ${MQ_HOST_IP:-127.0.0.1}
  FERRYMQ_LISTENERS_HOST_GROUP_ADDRESS: ${MQ_HOST_IP:-127.0.0.1}
  FERRYMQ_LISTENERS_HOST_PORTS_NAME: 19876
  FERRYMQ_LISTENERS_HOST_PORTS_BROKER: 20911
  FERRYMQ_LISTENERS_HOST_PORTS_GRPC: 18081
  FERRYMQ_LISTENERS_HOST_ADVERTISED_PORTS_BROKER: 10911
  FERRYMQ_LISTENERS_HOST_ADVERTISED_PORTS_GRPC: 8081

x-administrator: &administrator
  <<: *ferrymq
  environment: { FERRYMQ_SERVER: ferrymq, FERRYMQ_ACCESS_KEY: admin }
  healthcheck: { disable: true }
  depends_on:
    haproxy: { condition: service_healthy }

services:
  # Makes the secrets at the first start, and leaves them alone from then on.
  secrets:
    <<: *ferrymq
    build: { context: .., dockerfile: deploy/Dockerfile }
    network_mode: none
    healthcheck: { disable: true }
    entrypoint: [sh, -ec]
    command:
      - |
        umask 027
        for file in /etc/ferrymq/secrets/peer.secret /etc/ferrymq/secrets/admin.secret /etc/ferrymq/metrics/secret; do
          test -s "$$file" || od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$$file"
          sync "$$file"
        done
    volumes: ["secrets:/etc/ferrymq/secrets", "metrics-secret:/etc/ferrymq/metrics"]

  ferrymq-1:
    <<: *node
    environment: { <<: *settings, FERRYMQ_NODE_ID: 1, FERRYMQ_ADVERTISE: ferrymq-1 }
    volumes: ["data-1:/var/lib/ferrymq", "secrets:/etc/ferrymq/secrets:ro"]

  ferrymq-2:
    <<: *node
    environment: { <<: *settings, FERRYMQ_NODE_ID: 2, FERRYMQ_ADVERTISE: ferrymq-2 }
    volumes: ["data-2:/var/lib/ferrymq", "secrets:/etc/ferrymq/secrets:ro"]

  ferrymq-3:
    <<: *node
    environment: { <<: *settings, FERRYMQ_NODE_ID: 3, FERRYMQ_ADVERTISE: ferrymq-3 }
    volumes: ["data-3:/var/lib/ferrymq", "secrets:/etc/ferrymq/secrets:ro"]

  haproxy:
    <<: *confined
    image: haproxy:3.0-alpine
    read_only: true
    restart: unless-stopped
    # The image's own signal waits for clients to hang up.
    stop_signal: SIGTERM
    # Not on their health: two nodes of three must be enough.
    depends_on: [ferrymq-1, ferrymq-2, ferrymq-3]
    environment:
      MQ_NODE_1: ferrymq-1
      MQ_NODE_2: ferrymq-2
      MQ_NODE_3: ferrymq-3
      MQ_DNS: 127.0.0.11:53
      MQ_OTHER_SIDE: "yes"
      MQ_KEEP_USER: "yes"
    volumes: ["./haproxy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    networks:
      default: { aliases: [ferrymq] }
    ports:
      - ${MQ_HOST_IP:-127.0.0.1}:9876:19876
      - ${MQ_HOST_IP:-127.0.0.1}:10909:20909
      - ${MQ_HOST_IP:-127.0.0.1}:10911:20911
      - ${MQ_HOST_IP:-127.0.0.1}:8081:18081
      - ${MQ_HOST_IP:-127.0.0.1}:8180:8180
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8180/health/ready"]
      interval: 2s
      start_period: 60s

  cli:
    <<: *administrator
    profiles: [cli]
    entrypoint: [sh, -c, 'FERRYMQ_SECRET_KEY=$$(cat /etc/ferrymq/secrets/admin.secret) exec ferrymq "$$@"', ferrymq]
    volumes: ["secrets:/etc/ferrymq/secrets:ro"]

  # Prometheus gets a user of its own, which can read no message and change nothing.
  observer:
    <<: *administrator
    profiles: [monitoring]
    entrypoint: [sh, -c]
    command:
      - FERRYMQ_SECRET_KEY=$$(cat /etc/ferrymq/secrets/admin.secret) exec ferrymq-observer prometheus /etc/ferrymq/metrics/secret
    volumes: ["secrets:/etc/ferrymq/secrets:ro", "metrics-secret:/etc/ferrymq/metrics:ro"]

  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    group_add: ["10001"]
    depends_on:
      observer: { condition: service_completed_successfully }
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./helm/ferrymq/monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - metrics-secret:/etc/ferrymq/metrics:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *confined
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    depends_on: [prometheus]
    # It has viewers only, and so no password.
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/ferrymq.json
    volumes:
      - ./compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/ferrymq.yaml:ro
      - ./helm/ferrymq/monitoring/dashboard.json:/etc/grafana/dashboards/ferrymq.json:ro
    ports: ["127.0.0.1:3000:3000"]

networks:
  default: { name: ferrymq }

volumes:
  data-1:
  data-2:
  data-3:
  secrets:
  metrics-secret:
  prometheus:
