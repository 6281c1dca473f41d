# The whole of theotune on one machine. docs/deployment.md has the settings and the overrides.
#
#     docker compose up --detach --wait
#     docker compose exec service theotune token --link
name: theotune

x-lasting: &lasting
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

x-image: &image
  image: ${THEOTUNE_IMAGE:-theotune}
  pull_policy: never # `secrets` builds it

x-patience: &patience
  interval: 3s
  timeout: 10s
  start_period: 5m

x-ray-node: &ray-node
  <<: [*lasting, *image]
  networks: [cluster]
  shm_size: 2gb

services:
  secrets:
    <<: *image
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        PYTHON_IMAGE: ${THEOTUNE_PYTHON_IMAGE:-python:3.11-slim-bookworm}
    command: make-secrets
    network_mode: none
    volumes:
      - ray-secret:/secrets/ray
      - database-secret:/secrets/database

  postgres:
    <<: *lasting
    image: ${THEOTUNE_POSTGRES_IMAGE:-postgres:17}
    user: postgres
    environment:
      POSTGRES_USER: theotune
      POSTGRES_PASSWORD_FILE: /secrets/database/password
    configs:
      - {source: mlflow-database, target: /docker-entrypoint-initdb.d/mlflow.sql}
    volumes:
      - database:/var/lib/postgresql/data
      - database-secret:/secrets/database:ro
    networks: [storage]
    shm_size: 256mb
    healthcheck:
      <<: *patience
      test: pg_isready --host=127.0.0.1 --username=theotune # over TCP, which opens after the first set-up
    depends_on:
      secrets: {condition: service_completed_successfully}

  mlflow:
    <<: [*lasting, *image]
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 1 --static-prefix /mlflow
      --backend-store-uri postgresql+psycopg://theotune@postgres/mlflow
      --artifacts-destination /artifacts --uvicorn-opts=--no-access-log
    environment:
      PGPASSFILE: /secrets/database/pgpass
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_ENABLE_AI_GATEWAY: "false"
    volumes:
      - artifacts:/artifacts
      - database-secret:/secrets/database:ro
    networks: [storage]
    healthcheck:
      <<: *patience
      test: curl --fail --silent http://mlflow:5000/mlflow/health
    depends_on:
      postgres: {condition: service_healthy}

  head:
    <<: *ray-node
    command: ray-node head
    environment:
      THEOTUNE_HEAD: head
      RAY_AUTH_TOKEN_PATH: /secrets/ray/token
    volumes:
      - ray-secret:/secrets/ray:ro
    healthcheck:
      <<: *patience
      test: curl --fail --silent http://127.0.0.1:20002/api/healthz
    depends_on:
      secrets: {condition: service_completed_successfully}

  worker:
    <<: *ray-node
    command: ray-node worker
    scale: ${THEOTUNE_WORKERS:-2}
    environment:
      THEOTUNE_HEAD: head
      THEOTUNE_WORKERS: ${THEOTUNE_WORKERS:-2}
      THEOTUNE_CPUS: ${THEOTUNE_CPUS:-}
      THEOTUNE_DATA_MIRROR: ${THEOTUNE_DATA_MIRROR:-}
      RAY_AUTH_TOKEN_PATH: /secrets/ray/token
    volumes:
      - ray-secret:/secrets/ray:ro
      - datasets:/data
    healthcheck:
      <<: *patience
      test: curl --fail --silent http://127.0.0.1:21002/api/healthz
    depends_on:
      head: {condition: service_healthy}

  service:
    <<: [*lasting, *image]
    environment:
      THEOTUNE_DATABASE_URL: postgresql+psycopg://theotune@postgres/theotune
      PGPASSFILE: /secrets/database/pgpass
      THEOTUNE_RAY_ADDRESS: http://head:8265
      RAY_AUTH_TOKEN_PATH: /secrets/ray/token
      THEOTUNE_WORKER_URL: http://service:8765
      THEOTUNE_STANDBY: "1"
      MLFLOW_TRACKING_URI: http://mlflow:5000/mlflow
      THEOTUNE_MLFLOW_PROXIED: "1"
      FORWARDED_ALLOW_IPS: "*" # believe a proxy that says it speaks HTTPS; no right depends on it
    ports:
      - ${THEOTUNE_LISTEN:-127.0.0.1}:${THEOTUNE_PORT:-8765}:8765
    volumes:
      - state:/state
      - ray-secret:/secrets/ray:ro
      - database-secret:/secrets/database:ro
    networks: [cluster, storage]
    healthcheck:
      <<: *patience
      test: curl --fail --silent http://127.0.0.1:8765/readyz
    depends_on:
      postgres: {condition: service_healthy}

configs:
  mlflow-database:
    content: CREATE DATABASE mlflow;

networks:
  cluster: # users' code runs here
  storage:
    internal: true
    driver_opts:
      # The host gets no address on it, so a worker on the host's network has no way in either.
      com.docker.network.bridge.inhibit_ipv4: "true"

volumes:
  artifacts:
  database:
  database-secret:
  datasets:
  ray-secret:
  state:
