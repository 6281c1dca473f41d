"""The procedure run against a dict for storage, with a formula standing in for training."""

import json
import math

from tests.service.jobs import FACTS
from theotune_spaces.messages import FINISHED, Outcome, TaskFacts, TrialRecord
from theotune_spaces.resolve import resolve
from theotune_workers.search.procedure import Procedure

RATES = [10 ** (-n / 3) for n in range(15)]


def score(trial, epoch):
    """Best near lr = 0.01. A rate of 1 or more diverges."""
    rate = trial.params["lr"]
    return "diverged" if rate >= 1 else 1 - abs(math.log10(rate) + 1.99) / 10


class Killed(Exception):
    pass


def search(optimizers, stored=None, lives=math.inf, epochs=3, train=score, reused=(), **sections):
    """Runs the procedure against `stored`, and returns the trials. It is killed after `lives` of them.

    `train` gives a trial's score at an epoch, or the state in which it has ended by then.
    """
    spec = resolve({"task": {"name": "digits", "epochs": epochs}, "optimizers": optimizers, **sections})
    stored = {} if stored is None else stored
    twins = {_key(trial): trial for trial in reused if trial.state != "failed"}

    def declare(wanted):
        ids = [f"{t.optimizer} {t.setting} {t.seed} {t.phase}" for t in wanted]
        for id, trial in zip(ids, wanted, strict=True):
            if id not in stored:
                stored[id] = TrialRecord(id=id, **vars(trial))
                if twin := twins.get(_key(trial)):
                    vars(stored[id]).update(twin.model_dump(include=set(Outcome.model_fields)))
                    stored[id].state = twin.state.replace("pruned", "queued")
        return [stored[id] for id in ids]

    facts = TaskFacts(**FACTS | {"cheap": False})
    for stage in Procedure(spec, facts, declare, lambda _: None, reopen, list(stored.values())).stages():
        for trial in stage.unfinished(stage.trials):
            assert trial.checkpoint_epoch <= stage.until
            if (lives := lives - 1) < 0:
                trial.checkpoint_epoch = stage.until - 1
                raise Killed
            result = train(trial, stage.until)
            trial.epochs_done = trial.checkpoint_epoch = stage.until
            if isinstance(result, str):
                trial.state, trial.validation = result, None
            elif stage.until < epochs:
                trial.probes[stage.until] = trial.validation = result
            else:
                trial.state, trial.validation = "completed", result
    assert all(trial.state in FINISHED for trial in stored.values())
    return list(stored.values())


def reopen(trials):
    for trial in trials:
        vars(trial).update(Outcome().model_dump(exclude={"probes"}), checkpoint_epoch=0)


def _key(trial):
    return trial.optimizer, json.dumps(trial.params), trial.seed, trial.phase
