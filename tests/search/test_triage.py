"""Who is blamed for a fault, with a rule standing in for the workers."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from theotune_spaces.messages import TrialRecord
from theotune_workers.search.errands import Errand
from theotune_workers.search.faults import Fault
from theotune_workers.search.procedure import Stage
from theotune_workers.search.triage import WITNESSES, Triage, respond

OWN_DOING = ["raised", "crashed", "hung", "memory", "killed", "lost"]


def run(fault_of, settings=16, optimizers="a", pack_size=16, slots=2, seed=0, triage=None):
    """Runs one stage. `fault_of` sees an errand and those beside it, which end in a random order."""
    trials = [
        TrialRecord(id=f"{label}{n}", optimizer=label, setting=n, params={"lr": n}, seed=0, phase="search")
        for label in optimizers
        for n in range(settings)
    ]
    triage, live, faults, chance = triage or Triage(), [], 0, random.Random(seed)
    triage.pack_size, triage.optimizers = pack_size, optimizers
    triage.add(Stage(trials, 5), slots)
    while live or (triage.waiting and not triage.common_fault):
        while len(live) < slots and (errand := triage.take(live)):
            live.append(errand)
        errand = live.pop(chance.randrange(len(live)))
        assert not (errand.alone and live)
        if kind := fault_of(errand, live):
            faults += 1
            triage.handle(errand, Fault(kind=kind, cause=f"met {kind}."))
        else:
            for trial in errand.trials:
                trial.state = "completed"
            triage.put_back(errand)
    return triage, {trial.id: trial for trial in trials}, faults


def guilty(kinds):
    return lambda errand, _: next((kinds[trial.id] for trial in errand.trials if trial.id in kinds), None)


def not_completed(trials):
    return {id for id, trial in trials.items() if trial.state != "completed"}


@given(
    st.dictionaries(st.integers(0, 29).map("a{}".format), st.sampled_from(OWN_DOING), max_size=8),
    st.integers(1, 20),
    st.integers(1, 5),
    st.integers(),
)
def test_the_guilty_fail_and_all_others_complete(kinds, pack_size, slots, seed):
    triage, trials, _ = run(guilty(kinds), 30, "ab", pack_size, slots, seed)
    assert not_completed(trials) == kinds.keys()
    for id, kind in kinds.items():
        assert trials[id].error == f"Trial {id} (a lr={id[1:]}, seed 0) met {kind}."
    assert triage.pack_size == pack_size


@pytest.mark.parametrize("pack_size", [1, 16])
@pytest.mark.parametrize("kind", [*OWN_DOING, "crowded"])
@pytest.mark.parametrize("at_once", [1, 16])
def test_an_accident_to_one_worker_or_to_all_blames_nobody(kind, pack_size, at_once):
    struck = set()

    def accident(errand, _):
        ids = {trial.id for trial in errand.trials}
        if len(struck) < at_once and not ids & struck:
            struck.update(ids)
            return kind
        return None

    triage, trials, _ = run(accident, pack_size=pack_size, slots=at_once)
    assert not_completed(trials) == set()
    assert triage.pack_size == pack_size or kind == "memory"


def test_packs_that_are_too_large_shrink_for_the_rest_of_the_search():
    triage, trials, faults = run(lambda errand, _: len(errand.trials) > 4 and "memory", settings=320, slots=1)
    assert (not_completed(trials), triage.pack_size) == (set(), 4)
    assert faults <= 3  # of twenty packs


def test_trials_that_fit_only_one_at_a_time_all_complete():
    _, trials, _ = run(lambda errand, beside: (beside or len(errand.trials) > 1) and "memory", slots=3)
    assert not_completed(trials) == set()


@pytest.mark.parametrize(("kind", "most"), [("raised", 20), ("crashed", 20), ("hung", 10), ("killed", 40)])
def test_a_fault_common_to_a_thousand_trials_is_soon_seen(kind, most):
    triage, _, faults = run(lambda *_: kind, settings=250, optimizers="abcd")
    assert f"met {kind}." in triage.common_fault
    assert faults <= most


@pytest.mark.parametrize("sound", [{"b7"}, {f"a{n}" for n in range(90, 100)}, {"a0"}])
def test_a_fault_of_nearly_all_trials_spares_the_rest(sound):
    everyone = [f"a{n}" for n in range(100)]
    optimizers = "ab" if "b7" in sound else "a"
    triage, trials, _ = run(guilty(dict.fromkeys(set(everyone) - sound, "crashed")), 100, optimizers)
    assert triage.common_fault is None
    assert len(not_completed(trials)) > WITNESSES
    assert not sound & not_completed(trials)


@pytest.mark.parametrize("kind", ["crashed", "hung"])
def test_survivors_that_all_fall_leave_the_search_free_to_promote_others(kind):
    after_a_rung, _, _ = run(lambda *_: None)
    triage, trials, _ = run(lambda *_: kind, triage=after_a_rung)
    assert triage.common_fault is None
    assert {trial.state for trial in trials.values()} == {"failed"}


def test_a_fault_in_loading_is_no_reason_to_split_a_pack():
    trial = TrialRecord(id="a", optimizer="a", setting=0, params={}, seed=0, phase="search")
    fault = Fault(kind="crashed", cause="", loading=True)
    responses = [respond(Errand(kind="train", trials=[trial] * 2, strikes=n), fault) for n in (0, 1)]
    assert responses == ["retry", "blame"]
