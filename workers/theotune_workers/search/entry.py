"""Where a Ray job starts. Usage: python -m theotune_workers.search.entry SERVICE_URL CPUS GPUS.

The job's single-use code comes in Ray's job metadata, since every user of a machine can read a command line.
"""

import json
import os
import sys

from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR

from theotune_workers.search import job


def main(url: str, cpus: str, gpus: str) -> None:
    metadata = json.loads(os.environ[RAY_JOB_CONFIG_JSON_ENV_VAR])["metadata"]
    job.main(url, metadata["code"], cpus, gpus)


if __name__ == "__main__":
    main(*sys.argv[1:])
