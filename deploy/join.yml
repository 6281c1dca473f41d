# Makes this machine a worker of a head that runs deploy/multi-node.yml. They share no files.
#
#     THEOTUNE_HEAD=10.0.0.5 RAY_AUTH_TOKEN=... docker compose -f deploy/join.yml up --detach --wait
name: theotune-worker

services:
  worker:
    extends: {file: ../docker-compose.yml, service: worker}
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        PYTHON_IMAGE: ${THEOTUNE_PYTHON_IMAGE:-python:3.11-slim-bookworm}
    network_mode: host
    networks: !reset []
    depends_on: !reset {}
    scale: 1 # one address has ports for one worker
    environment:
      THEOTUNE_HEAD: ${THEOTUNE_HEAD:?set it to the head's address on the private network}
      THEOTUNE_WORKERS: "1"
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?on the head, run `docker compose exec head cat /secrets/ray/token`}
      RAY_AUTH_TOKEN_PATH: !reset null
    volumes: !override
      - datasets:/data

volumes:
  datasets:
