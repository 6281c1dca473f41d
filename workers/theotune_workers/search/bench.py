"""Carrying out errands on this worker's device: loading the task, training packs, saving their work."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import tenacity
import torch

from theotune_spaces.messages import TaskFacts, TrialIdentity
from theotune_spaces.spec import Spec
from theotune_workers.search import faults, user_code
from theotune_workers.search.errands import Answer, Errand
from theotune_workers.search.link import Away, DiskFull, Link, Refused
from theotune_workers.search.watchdog import Watchdog
from theotune_workers.tasks import heartbeat
from theotune_workers.tasks.load import load_workload
from theotune_workers.tasks.workload import Workload
from theotune_workers.training.allocator import keep_freed_memory
from theotune_workers.training.pack import Pack
from theotune_workers.training.survey import survey

_STEP_SECONDS = 1
"""Training between two answers: short enough for live progress, long enough that answering costs nothing."""
_DISK_PATIENCE_SECONDS = 60


class Bench:
    """Runs errands. Whatever may call the user's code runs under the watchdog, and nothing else does."""

    def __init__(self, link: Link, cpus: int, gpus: float, watchdog: Watchdog | None = None) -> None:
        self._link = link
        self._watchdog = watchdog or Watchdog()
        self._device = torch.device("cuda" if gpus else "cpu")
        self._share = gpus or 1.0
        self._disk_patience = _DISK_PATIENCE_SECONDS
        self._rehearsal = 0
        torch.set_num_threads(cpus)
        keep_freed_memory()

    def run(self, errand: Errand) -> Iterator[Answer]:
        """One answer for each step. An exception in loading is the task's; a later one may be one trial's."""
        loading = True
        try:
            if errand.kind == "warm":
                _warm_up(self._device)
                yield Answer()
                return
            self._rehearsal = errand.rehearsal
            facts = self._loaded[2]
            loading = False
            yield from [Answer(facts=facts)] if errand.kind == "survey" else self._train(errand)
        except Refused as refusal:
            yield Answer(mistake=str(refusal))
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            if hasattr(error, "ray_terminate_msg"):  # not the user's exit, but Ray's on SIGTERM
                raise
            fault = faults.of_exception(error, loading)
            if loading and fault.kind != "memory":
                yield Answer(mistake=faults.mistake(error))
                return
            if not loading and self._device.type == "cuda":
                torch.cuda.synchronize()  # raises, and so ends this worker, if the device is spoilt
            yield Answer(fault=fault)

    @cached_property
    def _loaded(self) -> tuple[Spec, Workload, TaskFacts]:
        assignment = self._link.assignment()
        assert assignment is not None
        spec = assignment.spec
        if self._device.type == "cuda" and not torch.cuda.is_available():
            raise Refused("Ray gave this worker a GPU, but its torch cannot use CUDA. Check the driver.")
        user_code.install_requirements(spec.requirements)
        if assignment.code:
            user_code.unpack(assignment.code, self._link.code)
        self._watchdog.expect(spec.resources.hang_seconds, loading=True)
        with self._watchdog.watching():
            workload = load_workload(spec.task, self._device, assignment.method)
            heartbeat.forget()  # how long the data took says nothing of a step
            facts = survey(spec, workload, self._device, self._share, self._rehearsal)
        self._link.send_facts(facts)  # refused if this node's data is not the experiment's
        return spec, workload, facts

    def _train(self, errand: Errand) -> Iterator[Answer]:
        spec, workload, _ = self._loaded
        self._watchdog.expect(spec.resources.hang_seconds, loading=False, suspect=errand.strikes > 0)
        resumed = [trial for trial in errand.trials if trial.checkpoint_epoch]
        found = {trial.id: content for trial in resumed if (content := self._link.checkpoint(trial))}
        if missing := [trial for trial in resumed if trial.id not in found]:
            # A worker saved a later one and was lost before it could say so, or the file is gone and the
            # trial starts afresh, to the same result. Either way the pack must be formed anew.
            stored = zip(
                missing, self._link.declare([TrialIdentity(**vars(t)) for t in missing]), strict=True
            )
            epochs = {
                t.id: now.checkpoint_epoch * (now.checkpoint_epoch != t.checkpoint_epoch) for t, now in stored
            }
            yield Answer(checkpoints=epochs)
            return
        with self._watchdog.watching():
            pack = Pack(spec, workload, self._device, errand.trials, found)
        del found
        answer_at, saved_at = 0.0, time.monotonic()
        while pack.live and pack.epoch < errand.until:
            with self._watchdog.watching():
                pack.train_epoch()
            if time.monotonic() < answer_at or not pack.live or pack.epoch == errand.until:
                continue
            aside = self._must_step_aside(errand.lane)
            saved = {}
            if aside or time.monotonic() - saved_at >= spec.resources.checkpoint_seconds:
                saved, saved_at = self._save_checkpoints(pack), time.monotonic()
            yield Answer(done=aside, updates=pack.updates(), checkpoints=saved)
            answer_at = time.monotonic() + _STEP_SECONDS
        with self._watchdog.watching():
            pack.probe()  # trials are live here only at a rung
        self._save_models(pack)
        yield Answer(checkpoints=self._save_checkpoints(pack), updates=pack.updates())

    def _watched(self, files: Iterator[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
        """The same files. Their making is watched, and what the caller does with them is not."""
        while True:
            with self._watchdog.watching():
                file = next(files, None)
            if file is None:
                return
            yield file

    def _must_step_aside(self, lane: int) -> bool:
        with suppress(Away):
            orders = self._link.orders()
            return orders.leave or lane >= orders.slots
        return False

    def _save_checkpoints(self, pack: Pack) -> dict[str, int]:
        """Training never waits for a checkpoint: one that is not saved only means more to repeat."""
        saved = {}
        try:
            for id, checkpoint in self._watched(pack.checkpoints()):
                self._link.save_checkpoint(id, pack.epoch, checkpoint)
                saved[id] = pack.epoch
        except DiskFull:
            print("The service's disk is full: training goes on without a checkpoint.", file=sys.stderr)
        except Away:
            pass
        return saved

    def _save_models(self, pack: Pack) -> None:
        """Waits a while for room on a full disk, and then lets the scores go ahead without their models."""
        for id, model in self._watched(pack.models()):
            save = tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(DiskFull),
                wait=tenacity.wait_fixed(2),
                stop=tenacity.stop_after_delay(self._disk_patience),
            )
            try:
                save(self._link.save_model, id, model)
            except tenacity.RetryError:
                self._disk_patience = 0
                print(f"The service's disk is full: the model of trial {id} is not kept.", file=sys.stderr)


def _warm_up(device: torch.device) -> None:
    """Pays, while nobody waits, for what the first pack would load: the baselines and the device."""
    import pytorch_optimizer  # noqa: F401

    torch.optim.SGD([torch.zeros(1, device=device)]).step()
