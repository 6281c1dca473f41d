"""Experiments whose scores come from a formula, so that the right verdict is known."""

import itertools
import math
import random
from datetime import UTC, datetime

from theotune_service.records import Experiment, Progress, Trial
from theotune_service.storage import experiments, trials
from theotune_spaces.messages import METHOD, Epoch, TaskFacts, TrialUpdate
from theotune_spaces.plan import budget, grid, sampler_for
from theotune_spaces.resolve import resolve
from theotune_spaces.spec import Range

NASTY = '=1+1 <b>"x"</b> $(id) ../é_%'
FACTS = TaskFacts(
    metric="accuracy",
    direction="maximize",
    examples={"train": 1000, "validation": 300, "test": 400},
    fingerprint="0" * 16,
    parameters=10,
    device="cpu",
    precision="float32",
    software="0",
    pack_size=16,
    cheap=True,
    method=METHOD,
)
_ids = itertools.count()


def experiment(optimizers, state="succeeded", facts=FACTS, code=None, **fields):
    spec = resolve({"name": "synthetic", "task": "digits", "optimizers": optimizers, **fields})
    return Experiment(
        id=f"e{next(_ids)}",
        name=spec.name,
        state=state,
        owner="owner",
        spec=spec,
        code=code,
        facts=facts,
        comparison="key",
        progress=Progress(planned=1, finished=0, reused=0, states={}, epochs_spent=0, fraction=0),
        slots=0,
        waiting_for=None,
        error=None,
        revision=1,
        mirrored=True,
        mlflow_experiment_id=None,
        created_at=datetime.now(UTC),
        started_at=None,
        finished_at=None,
    )


def trial(optimizer, validation=None, test=None, **fields):
    state = "diverged" if validation is None else "completed"
    defaults = {"setting": 0, "params": {"lr": 0.1}, "seed": 0, "phase": "search", "state": state}
    costs = {"experiment_id": "e", "epochs_done": 30, "epochs_spent": 30, "device_seconds": 2}
    return Trial(
        id=f"t{next(_ids)}",
        optimizer=optimizer,
        validation=validation,
        test=test,
        **defaults | costs | fields,
    )


def confirmed(optimizer, tests, validation=0.9, first_seed=1000, **fields):
    """A setting's search trial and its confirmation runs; a test score of None is a run that diverged."""
    return [trial(optimizer, validation, **fields)] + [
        trial(optimizer, None if test is None else validation, test, seed=seed, phase="confirm", **fields)
        for seed, test in enumerate(tests, start=first_seed)
    ]


def store(database, document, state="succeeded", comparison="key", facts=FACTS, curves=True):
    """Stores a whole search. The best rate is 0.03, rates from 1 diverge, and the worst are pruned."""
    spec = resolve({"name": "synthetic", "task": {"name": "digits", "epochs": 6}, **document})
    chance = random.Random(0)
    with database.transaction(write=True) as db:
        id = experiments.create(db, spec, "owner").id
        if state == "queued":
            return experiments.get(db, id)
        experiments.move(db, id, "running")
        experiments.change(db, id, facts=facts.model_dump(), comparison=comparison)
        made = [t for place in enumerate(spec.optimizers) for t in _search(id, spec, *place, chance)]
        trials.add(db, [(t.model_copy(update={"state": "running"}) if curves else t, None) for t in made])
        if curves:
            trials.apply(db, id, [TrialUpdate(**t.model_dump(), epochs=_curve(t)) for t in made])
        experiments.recount(db, id)
        return experiments.move(db, id, state, "It broke." if state == "failed" else None)


def _search(id, spec, place, label, chance):
    def run(setting, params, seed, phase):
        distance = abs(math.log10(params["lr"] / 0.03))
        score = 0.97 - 0.004 * place - 0.02 * distance**2 + chance.gauss(0, 0.002)
        fields = {"setting": setting, "params": params, "seed": seed, "phase": phase, "experiment_id": id}
        if params["lr"] >= 1:
            return trial(label, **fields, epochs_done=1, epochs_spent=1)
        if distance > 1.7 and phase == "search":
            return trial(label, score, **fields, state="pruned", epochs_done=2, epochs_spent=2)
        test = score - 0.005 + chance.gauss(0, 0.003) if phase == "confirm" else None
        whole = dict.fromkeys(["epochs_done", "epochs_spent", "best_epoch"], spec.task.epochs)
        return trial(label, score, test, **fields, **whole)

    space = spec.optimizers[label].space
    drawn = (
        {name: _draw(domain, chance) for name, domain in space.items()} for _ in range(budget(spec, label))
    )
    settings = grid(space) if sampler_for(spec, label) == "grid" else drawn
    search = [run(setting, params, 0, "search") for setting, params in enumerate(settings)]
    best = sorted((t for t in search if t.state == "completed"), key=lambda t: -t.validation)[
        : spec.confirm.top
    ]
    return search + [
        run(t.setting, t.params, 1000 + i, "confirm") for t in best for i in range(spec.confirm.seeds)
    ]


def _draw(domain, chance):
    if isinstance(domain, Range):
        return math.exp(chance.uniform(math.log(domain.min), math.log(domain.max)))
    return chance.choice(domain) if isinstance(domain, list) else domain


def _curve(of):
    shares = [(epoch, 0.5**epoch - 0.5**of.epochs_done) for epoch in range(1, of.epochs_done + 1)]
    return [
        Epoch(
            epoch=epoch,
            train_loss=of.validation and 1 - of.validation + 4 * left,
            validation=of.validation and of.validation - 0.3 * left,
            validation_loss=None,
            lr=of.params["lr"],
        )
        for epoch, left in shares
    ]
