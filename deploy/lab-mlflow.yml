# Mirrors to an MLflow server that already exists, and starts none.
services:
  mlflow:
    profiles: [own-mlflow]
  service:
    environment:
      MLFLOW_TRACKING_URI: ${MLFLOW_TRACKING_URI:?set it to the address of the MLflow server}
      THEOTUNE_MLFLOW_PROXIED: "0"
      # Passed on if they are set.
      MLFLOW_TRACKING_TOKEN:
      MLFLOW_TRACKING_USERNAME:
      MLFLOW_TRACKING_PASSWORD:
