# Puts checkpoints and models on a disk in memory, which is safe to fill.
services:
  service:
    volumes:
      - files:/state/files

  disk: # keeps that disk mounted, and so its contents, while the service is down
    image: ${THEOTUNE_IMAGE}
    pull_policy: never
    command: sleep infinity
    init: true
    network_mode: none
    volumes:
      - files:/files

volumes:
  files:
    driver_opts: {type: tmpfs, device: tmpfs, o: "size=128m,uid=1000,gid=1000"}
