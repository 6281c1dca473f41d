"""A home full of finished experiments with random scores, written without training anything."""

import random

from theotune_service.context import Context
from theotune_service.records import Trial
from theotune_service.settings import Settings, sqlite_url
from theotune_service.storage import experiments, tables, trials
from theotune_service.storage.database import upsert
from theotune_spaces.plan import grid
from theotune_spaces.resolve import resolve

EPOCHS = 30
FACTS = {"metric": "accuracy", "direction": "maximize", "fingerprint": "0", "parameters": 1, "device": "cpu"}
FACTS |= {"examples": dict.fromkeys(["train", "validation", "test"], 1), "precision": "float32"}
FACTS |= {"software": "0", "pack_size": 1, "cheap": True}


def spec(settings, seeds):
    """Four optimizers with `settings` each."""
    space = {"lr": [0.9**n for n in range(settings // 5)], "eps": [0.1**n for n in range(5)]}
    optimizers = dict.fromkeys(["theopoula", "adam", "amsgrad", "adabelief"], space)
    search = {"search": {"seeds": seeds}, "confirm": 0}
    return resolve({"task": "digits", "group": "all", "optimizers": optimizers, **search})


def open_home(home):
    service = Context.open(Settings(home, sqlite_url(home / "theotune.db")))
    service.database.migrate()
    return service


def fill(home, count, settings, seeds):
    """The ids of `count` comparable experiments. Each optimizer's first setting wins, and has curves."""
    service, resolved, ids = open_home(home), spec(settings, seeds), []
    with service.database.transaction(write=True) as db:
        for _ in range(count):
            ids.append(id := experiments.create(db, resolved, "owner").id)
            same = {"experiment_id": id, "phase": "search", "state": "completed", "epochs_done": EPOCHS}
            rows = [
                Trial(
                    id=f"{id}{label}{n}-{seed}",
                    optimizer=label,
                    setting=n,
                    params=params,
                    seed=seed,
                    validation=random.uniform(0.9, 1) if n == 0 else random.uniform(0, 0.9),
                    validation_loss=random.random(),
                    has_model=n == 0,
                    **same,
                )
                for label, entry in resolved.optimizers.items()
                for n, params in enumerate(grid(entry.space))
                for seed in range(seeds)
            ]
            trials.add(db, [(trial, None) for trial in rows])
            points = [{"trial_id": trial.id, **e} for trial in rows if trial.has_model for e in curve()]
            upsert(db, tables.epochs, points)
            service.files.model(rows[0]).parent.mkdir(parents=True)
            service.files.model(rows[0]).write_bytes(bytes(100_000))
            experiments.move(db, id, "succeeded")
            experiments.change(db, id, facts=FACTS, comparison="one", mirrored_revision=10**6)
    service.database.engine.dispose()
    return ids


def curve():
    scores = ("train_loss", "validation", "validation_loss")
    return [{"epoch": n + 1, "lr": 0.1} | {name: random.random() for name in scores} for n in range(EPOCHS)]
