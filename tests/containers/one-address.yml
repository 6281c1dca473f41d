# Goes on deploy/multi-node.yml. The service's container plays the head's machine: the head and its worker
# share that container's network as they would share the host's, and nothing listens on the real host.
x-on-that-machine: &on-that-machine
  network_mode: service:service
  dns: !reset []

services:
  head: *on-that-machine
  worker: *on-that-machine
  service:
    environment:
      THEOTUNE_WORKER_URL: http://${THEOTUNE_HEAD}:8765
    ports: !override
      - 127.0.0.1:${THEOTUNE_PORT}:8765
    networks:
      cluster: {ipv4_address: "${THEOTUNE_HEAD}"}

networks:
  cluster:
    ipam:
      config: [{subnet: "${SUBNET}"}]
