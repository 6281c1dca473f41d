# Keeps a test's traffic among its own containers: Ray's network has no way out, and no name is looked up
# elsewhere. Docker publishes no port on such a network, so the service gets one more.
x-no-lookups: &no-lookups
  dns: [127.0.0.1]

services:
  head: *no-lookups
  worker: *no-lookups
  mlflow: *no-lookups
  service:
    <<: *no-lookups
    networks: [door]

networks:
  cluster:
    internal: true
  door:
