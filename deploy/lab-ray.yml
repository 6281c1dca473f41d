# Trains on a Ray cluster that already exists, and starts no head and no worker.
services:
  head:
    profiles: [own-ray]
  worker:
    profiles: [own-ray]
  service:
    environment:
      THEOTUNE_RAY_ADDRESS: ${THEOTUNE_RAY_ADDRESS:?set it to the address of Ray's dashboard}
      THEOTUNE_WORKER_URL: ${THEOTUNE_WORKER_URL:?set it to this service's address as Ray's nodes see it}
      THEOTUNE_STANDBY: "0" # a warm job would hold other people's resources
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:-}
      RAY_AUTH_TOKEN_PATH: !reset null
