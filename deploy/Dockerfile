# One image for the service, MLflow and Ray's nodes. It runs on CPUs, and on NVIDIA GPUs when given some.
ARG PYTHON_IMAGE=python:3.11-slim-bookworm
FROM ${PYTHON_IMAGE} AS system

# g++ compiles TheoPouLa's fused step; curl runs the health checks.
# The file in the home folder is the only thing that keeps Ray from probing cloud metadata addresses.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ curl \
    && rm -rf /var/lib/apt/lists \
    && useradd --create-home --uid 1000 theotune \
    && echo '{}' > /home/theotune/ray_bootstrap_config.yaml \
    && install -d -o theotune -g theotune /state /state/files /data /artifacts /secrets/ray /secrets/database

# The list is taken out first, so that other changes to pyproject.toml do not repeat a 6 GB install.
FROM system AS requirements
COPY pyproject.toml /tmp/
RUN python -c "import tomllib; p = tomllib.load(open('/tmp/pyproject.toml', 'rb')); \
print(*p['project']['dependencies'], *p['build-system']['requires'], sep='\n')" > /tmp/requirements.txt

FROM system
RUN --mount=source=constraints.txt,target=/mnt/constraints.txt \
    --mount=from=requirements,source=/tmp/requirements.txt,target=/mnt/requirements.txt \
    pip install --no-cache-dir --constraint /mnt/constraints.txt --requirement /mnt/requirements.txt

RUN --mount=target=/mnt/source \
    pip install --no-cache-dir --no-deps --no-build-isolation /mnt/source \
    && install /mnt/source/deploy/ray-node /mnt/source/deploy/make-secrets /usr/local/bin/

# Without the last four, Ray and MLflow call home. Ray sends one report even when they are disabled.
# Without the first, each worker would order a set of words its own way.
ENV PYTHONHASHSEED=0 \
    THEOTUNE_HOME=/state \
    THEOTUNE_DATA=/data \
    RAY_AUTH_MODE=token \
    RAY_ENABLE_UV_RUN_RUNTIME_ENV=0 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI=""
USER theotune
CMD ["theotune", "serve", "--host", "0.0.0.0", "--port", "8765"]
