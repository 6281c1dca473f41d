# Gives the machine's NVIDIA GPUs to its worker. It needs the NVIDIA Container Toolkit.
#
#     docker compose -f docker-compose.yml -f deploy/gpu.yml up --detach --wait
#
# It fits on deploy/multi-node.yml and deploy/join.yml too.
services:
  worker:
    scale: 1 # every worker would offer every GPU
    environment:
      THEOTUNE_WORKERS: "1"
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
