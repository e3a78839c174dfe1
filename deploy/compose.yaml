name: offerpilot

x-offerpilot: &offerpilot
  image: offerpilot:0.2.0
  pull_policy: never
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: ["/tmp:mode=1777"]
  stop_grace_period: 30s
  depends_on:
    redis: {condition: service_healthy}

x-redis-url: &redis-url "redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD, in letters and digits}@redis:6379"

x-model: &model
  type: bind
  source: "${MODEL_DIR:?set MODEL_DIR to the absolute path of a trained model}"
  target: /model
  read_only: true
  bind: {create_host_path: false}

services:
  service:
    <<: *offerpilot
    build: ..
    command: [serve, /model, --host, 0.0.0.0, --workers, "${WORKERS:-2}"]
    environment:
      OFFERPILOT_REDIS: *redis-url
      OFFERPILOT_API_KEY: "${OFFERPILOT_API_KEY:?set OFFERPILOT_API_KEY}"
    volumes: [*model]
    ports: ["127.0.0.1:8000:8000"]
    networks:
      default: {aliases: [offerpilot-replicas]}

  sidecar:
    <<: *offerpilot
    command: [sidecar, /model, --archive, /data/archive, --host, 0.0.0.0]
    environment:
      OFFERPILOT_REDIS: *redis-url
    volumes: [*model, "archive:/data"]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 9108))"]
    networks:
      default: {aliases: [offerpilot-sidecar]}

  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    command: >-
      redis-server --appendonly yes --appendfsync always --save "" --maxmemory ${REDIS_MEMORY:-2gb}
      --maxmemory-policy noeviction --requirepass ${REDIS_PASSWORD}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 5m

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    secrets: [api_key]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: "${GRAFANA_PASSWORD:?set GRAFANA_PASSWORD}"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/offerpilot.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

secrets:
  api_key: {environment: OFFERPILOT_API_KEY}

volumes:
  archive:
  redis:
  prometheus:
  grafana:
