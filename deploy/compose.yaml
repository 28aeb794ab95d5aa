# An MLflow server and Tailwise, on this machine's loopback. See docs/deployment.md.
name: tailwise

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-image: &image
  context: ..
  args:
    EXTRAS: ${EXTRAS:-}

services:
  mlflow:
    <<: *confined
    build: {<<: *image, target: mlflow}
    # It has no authentication, and whoever reaches it can move an alias.
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["registry:/data"]
    restart: unless-stopped

  server:
    <<: *confined
    build: {<<: *image, target: cpu}
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5000
      TAILWISE_MODELS: ${TAILWISE_MODELS:-/models}
      TAILWISE_AUTH_TOKEN: ${TAILWISE_AUTH_TOKEN:?make one with `openssl rand -hex 32`}
      TAILWISE_WORKERS: "2"
      TAILWISE_METRICS_PORT: "9090"
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:9090:9090"]
    volumes: ["cache:/data"]
    depends_on:
      # Not required, since a restart during an outage serves from the cache.
      mlflow: {condition: service_healthy, required: false}
    stop_grace_period: 30s
    restart: unless-stopped

  # For `train`, `evaluate`, `promote`, `rollback` and `models`, with `docker compose run`.
  tailwise:
    <<: *confined
    profiles: [tools]
    build: {<<: *image, target: train}
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5000
    volumes: ["work:/data"]
    depends_on:
      mlflow: {condition: service_healthy}

volumes:
  registry:
  cache:
  work:
