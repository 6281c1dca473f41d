"""A pack: trials of one seed, of any optimizers, trained together from first epoch to test score."""

import math
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from theotune_spaces.messages import Epoch, TrialRecord, TrialUpdate
from theotune_spaces.optimizers import split_setting
from theotune_spaces.spec import Spec
from theotune_workers.optimizers.noise import Noise
from theotune_workers.tasks.seeding import derive_seed, seed_globals
from theotune_workers.tasks.workload import Evaluation, Workload
from theotune_workers.training import mishaps
from theotune_workers.training.evaluation import evaluate, validate
from theotune_workers.training.learner import Learner
from theotune_workers.training.lockstep import Lockstep
from theotune_workers.training.probe import probe
from theotune_workers.training.progress import Progress
from theotune_workers.training.saving import from_bytes, to_bytes
from theotune_workers.training.schedule import rate_factor, starts_averaging
from theotune_workers.training.weights import copy_to_host, initial_model

_DIVERGED = Evaluation(None, math.nan)


class Pack:
    """A trial's result depends on its setting and seed alone: not on its pack, probes or interruptions."""

    def __init__(
        self,
        spec: Spec,
        workload: Workload,
        device: torch.device,
        trials: list[TrialRecord],
        checkpoints: dict[str, bytes],
    ) -> None:
        """The trials are all fresh, or all have checkpoints of one epoch, keyed by trial id."""
        if len({trial.seed for trial in trials}) != 1:
            raise ValueError("A pack needs trials of exactly one seed.")
        self._workload = workload
        self._seed = trials[0].seed
        self._trials = [Progress(trial, workload) for trial in trials]
        self._live: dict[Progress, Learner] = {}
        self._lockstep: Lockstep | None = None
        model, noise = initial_model(workload, self._seed), Noise(self._seed)
        for progress in self._trials:
            use = spec.optimizers[progress.trial.optimizer].use
            seed_globals(derive_seed(self._seed, "optimizer"), device)
            try:
                learner = Learner(model, use, *split_setting(use, progress.trial.params, spec.task), noise)
            except Exception as error:
                mishaps.spare_the_trial(error)
                progress.abandon("failed", traceback.format_exc())
                continue
            if progress.trial.id in checkpoints:
                saved = from_bytes(checkpoints[progress.trial.id])
                progress.load(saved["progress"])
                learner.load(saved["learner"])
            self._schedule(progress, learner)
            self._live[progress] = learner
        epochs = {len(progress.curve) for progress in self._live}
        if len(epochs) > 1:
            raise ValueError(f"A pack's trials must be at one epoch, not at {sorted(epochs)}.")
        self.epoch = max(epochs, default=0)
        """Epochs done."""

    @property
    def live(self) -> bool:
        return bool(self._live)

    def train_epoch(self) -> None:
        """Train and validate for one epoch. Trials that diverge, fail or complete leave the pack."""
        if not self._live:
            return
        with self._timed():
            self._lockstep = self._lockstep or Lockstep(self._workload, list(self._live.values()))
            seed = derive_seed(self._seed, "epoch", self.epoch)
            losses = dict(zip(self._live, self._lockstep.train(seed), strict=True))
            self.epoch += 1
            self._validate(losses, seed)
            if self.epoch == self._workload.task.epochs:
                self._complete()

    def probe(self) -> None:
        """Give each live trial the score of a cooled-down copy. The trials themselves are untouched."""
        due = {one: learner for one, learner in self._live.items() if self.epoch not in one.outcome.probes}
        if not due:
            return
        self._lockstep = None  # the copies need the memory of its lanes
        with self._timed():
            scores = probe(self._workload, list(due.values()), derive_seed(self._seed, "probe", self.epoch))
        for progress, score in zip(due, scores, strict=True):
            progress.add_probe(self.epoch, score)

    def updates(self) -> list[TrialUpdate]:
        """One for each trial that has changed since the last call. The first holds the whole curve."""
        return [update for progress in self._trials if (update := progress.news())]

    def checkpoints(self) -> Iterator[tuple[str, bytes]]:
        """All that each live trial needs to go on, in any pack and on any node."""
        for progress, learner in self._live.items():
            state = learner.checkpoint(self._workload)
            yield progress.trial.id, to_bytes({"progress": progress.state(), "learner": state})

    def models(self) -> Iterator[tuple[str, bytes]]:
        """The `state_dict` at the best epoch of each completed confirmation trial."""
        for progress in self._trials:
            if progress.outcome.state == "completed" and progress.best_model is not None:
                yield progress.trial.id, to_bytes(progress.best_model)

    def _validate(self, losses: dict[Progress, float], seed: int) -> None:
        sound = [
            one for progress, one in self._live.items() if math.isfinite(losses[progress]) and not one.mishap
        ]
        results = validate(self._workload, sound, seed)
        for progress, learner in list(self._live.items()):
            if learner.mishap and not learner.mishap.diverged:
                progress.abandon("failed", learner.mishap.text)
            else:
                score, loss = results.get(learner, _DIVERGED)
                progress.add(
                    Epoch(
                        epoch=self.epoch,
                        train_loss=math.nan if learner.mishap else losses[progress],
                        validation=score,
                        validation_loss=loss,
                        lr=learner.rate,
                    )
                )
                progress.outcome.error = learner.mishap.text if learner.mishap else None
            if progress.outcome.state != "running":
                del self._live[progress]
                self._lockstep = None
                continue
            if progress.trial.phase == "confirm" and progress.outcome.best_epoch == self.epoch:
                progress.best_model = copy_to_host(learner.scored.model.state_dict())
            self._schedule(progress, learner)

    def _schedule(self, progress: Progress, learner: Learner) -> None:
        """Prepare a trial's next epoch."""
        options, direction = learner.options, self._workload.direction
        learner.rate_factor = rate_factor(options, progress.curve, self._workload.task.epochs, direction)
        if progress.curve and learner.mean is None and starts_averaging(options, progress.curve, direction):
            learner.start_averaging()

    def _complete(self) -> None:
        """The only place where a trial meets test data: after validation has chosen the epoch."""
        models = {}
        for progress, learner in self._live.items():
            progress.outcome.state = "completed"
            if progress.best_model is not None:
                models[progress] = learner.weights.model
                models[progress].load_state_dict(progress.best_model)
        self._test(models)
        self._live, self._lockstep = {}, None

    def _test(self, models: dict[Progress, nn.Module]) -> None:
        """A trial that gets no finite score stays completed, or test data would have a say in the setting."""
        try:
            results = evaluate(self._workload, [*models.values()], "test")
        except Exception as error:
            mishaps.spare_the_trial(error)
            for progress, model in models.items():
                if len(models) > 1:
                    self._test({progress: model})
                else:
                    progress.outcome.error = traceback.format_exc()
        else:
            for progress, (score, _) in zip(models, results, strict=True):
                progress.outcome.test = score if score is not None and math.isfinite(score) else None

    @contextmanager
    def _timed(self) -> Iterator[None]:
        """Give each trial the time of its own updates, and an equal share of the rest."""
        learners, start = dict(self._live), time.perf_counter()
        for learner in learners.values():
            learner.seconds = 0.0
        yield
        shared = time.perf_counter() - start - sum(learner.seconds for learner in learners.values())
        for progress, learner in learners.items():
            progress.outcome.device_seconds += learner.seconds + max(0.0, shared) / len(learners)
