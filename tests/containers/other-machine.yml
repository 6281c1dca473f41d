# Goes on deploy/join.yml. A second machine has an address of its own on the head's private network.
services:
  worker:
    network_mode: !reset null
    networks: [private]
    dns: [127.0.0.1]

networks:
  private:
    external: true
    name: ${PRIVATE_NETWORK}
