"""The Ray job. `entry.py` starts it."""

import logging
import os
import secrets
import sys
import tempfile

import ray
from ray import tune

from theotune_workers.search.link import Link
from theotune_workers.search.reporter import Reporter
from theotune_workers.search.scheduler import KeepWarm
from theotune_workers.search.searcher import PackSearcher
from theotune_workers.search.worker import Worker

_TUNE = {
    # The service keeps all results and state, so Tune need write nothing and warn of nothing.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_WARN_THRESHOLD_S": "1000000000",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000000",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    # The searcher itself holds to the service's slots.
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
    # Or Tune would repeat the errand of a node that was shut down, from before its newest checkpoints.
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def main(url: str, code: str, cpus: str, gpus: str) -> None:
    link = Link(url, secrets.token_urlsafe(32))
    link.log_in(code)
    reporter = Reporter(link)
    searcher = PackSearcher(link, reporter)
    resources = tune.PlacementGroupFactory([{"CPU": int(cpus), "GPU": float(gpus)}])
    os.environ.update(_TUNE)
    ray.init(logging_level=logging.WARNING)
    logging.getLogger("ray.tune").setLevel(logging.ERROR)  # its advice is not for our users
    worker = tune.with_parameters(
        Worker, url=url, credential=link.credential, cpus=int(cpus), gpus=float(gpus)
    )

    with tempfile.TemporaryDirectory() as scratch:
        tune.run(  # not a Tuner, which pickles its searcher for a kind of restoring that we do not use
            worker,
            resources_per_trial=resources,
            search_alg=searcher,
            scheduler=KeepWarm(searcher, reporter, resources),
            num_samples=-1,
            reuse_actors=True,
            raise_on_failed_trial=False,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )
    if searcher.ending == "crashed":
        sys.exit("Workers keep dying. Are they running out of memory?")
