# Lets other machines join, with deploy/join.yml. THEOTUNE_HEAD is this machine's private IPv4 address.
#
#     THEOTUNE_HEAD=10.0.0.5 docker compose -f docker-compose.yml -f deploy/multi-node.yml up --detach --wait
#
# Ray's nodes call each other at their real addresses, so they use the host's network.
services:
  head:
    network_mode: host
    networks: !reset []
    environment:
      THEOTUNE_HEAD: ${THEOTUNE_HEAD:?set it to this machine's address on the private network}

  worker:
    network_mode: host
    networks: !reset []
    scale: 1 # one address has ports for one worker
    environment:
      THEOTUNE_HEAD: ${THEOTUNE_HEAD}
      THEOTUNE_WORKERS: "1"

  service:
    environment:
      THEOTUNE_RAY_ADDRESS: http://${THEOTUNE_HEAD}:8265
      THEOTUNE_WORKER_URL: http://${THEOTUNE_HEAD}:${THEOTUNE_PORT:-8765}
    ports: !override
      - 127.0.0.1:${THEOTUNE_PORT:-8765}:8765
      - ${THEOTUNE_HEAD}:${THEOTUNE_PORT:-8765}:8765
