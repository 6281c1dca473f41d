"""A leaderboard in words: who won, and what that does and does not mean."""

from theotune_service.records import ENDED
from theotune_service.verdict import notation
from theotune_service.verdict.rows import Row, Split
from theotune_service.verdict.significance import ALPHA
from theotune_spaces.messages import Phase, TaskFacts
from theotune_spaces.spec import TaskSpec

_NAMED = 4  # more rivals than this are counted, not named


def verdict(rows: list[Row], copies: list[Row], metric: str | None, split: Split, state: str) -> str:
    """The leaderboard in one sentence. `copies` are the rows with the leader's very results."""
    provisional = state != "succeeded"
    if not any(row.tied_with_best for row in rows):
        return (
            "There is no winner: no optimizer has a score." if state in ENDED else "There is no result yet."
        )
    leader, *others = rows
    summary = getattr(leader, split)
    result = f"{split} {metric} {notation.score(summary.mean, metric)}{'%' * notation.in_percent(metric)}"
    opening = "So far, on this data split," if provisional else "On this data split,"
    seeds = notation.count(summary.n, "seed")
    rivals = [row for row in others if row.difference]
    tied = [row.title for row in rivals if row.tied_with_best]
    if not others:
        return f"{opening} {leader.title} reaches {result} over {seeds}, with nothing to compare it to."
    if copies:
        same = notation.listing([row.title for row in (leader, *copies)])
        return f"{opening} {same} share the lead with {result}: their results are identical."
    if not rivals:
        return f"{opening} {leader.title} is the only optimizer with a score: {result} over {seeds}."
    if not tied:
        beaten = rivals[0].title if len(others) == 1 else "every other optimizer"
        verb = "leads" if provisional else "wins"
        margin = f"ahead of {beaten} by more than the noise of {seeds}"
        return f"{opening} {leader.title} {verb} with {result}, {margin}."
    gaps = [(row.title, row.difference.p_holm) for row in rivals if row.tied_with_best and row.difference]
    if better := [title for title, p in gaps if p is not None and p < ALPHA]:
        caveat = f"{notation.listing(better)} did better on the seeds that were not lost"
        return f"{opening} {leader.title} leads with {result}, but {caveat}."
    named = notation.listing(tied) if len(tied) <= _NAMED else f"{len(tied)} of the others"
    if len(tied) == len(others) > _NAMED:
        named = "any of the others"
    return f"{opening} {leader.title} leads with {result}, but {seeds} cannot tell it from {named}."


def notes(rows: list[Row], task: TaskSpec, facts: TaskFacts | None, state: str, phase: Phase) -> list[str]:
    said = []
    if state in ("cancelled", "failed"):
        ending = "was cancelled" if state == "cancelled" else "failed"
        said.append(f"Provisional: the experiment {ending} before its search was complete.")
    elif state != "succeeded":
        said.append(f"Provisional: the experiment is {state}, so settings and ranks may change.")
    if facts is None or not rows:
        return said
    if any(row.params is not None for row in rows):
        said.append(_protocol(rows, task, phase))
    said.append(_data(task, facts))
    if reused := sum(row.reused for row in rows):
        finished = sum(row.trials + row.confirm_trials for row in rows)
        said.append(
            f"{reused:,} of {finished:,} trials were reused from earlier experiments, not trained again."
        )
    if changed := [row.title for row in rows if row.optimizer in facts.changed]:
        said.append(
            f"The code or the packages that trained {notation.listing(changed)} were not the same on all "
            "workers or throughout."
        )
    budgets = [row.settings for row in rows]
    if state == "succeeded" and min(budgets) < max(budgets):
        said.append(
            f"Budgets are unequal, from {min(budgets):,} to {max(budgets):,} settings, "
            "which favours the optimizers that tried more."
        )
    if any(0 < (row.test.n or row.validation.n) < len(row.trial_ids) for row in rows):
        said.append("An optimizer that lost a seed ranks below those that lost none, whatever its mean.")
    if any(" edge" in flag for row in rows for flag in row.flags):
        said.append("A setting at the edge of its range may be beaten by one beyond it.")
    return said


def _protocol(rows: list[Row], task: TaskSpec, phase: Phase) -> str:
    if task.protocol == "paper":
        return (
            "The paper's protocol: epochs and settings are chosen on the test set, so these scores are "
            "optimistic and cannot be compared with those of the holdout protocol."
        )
    if phase == "search":
        return (
            "Ranked on the validation scores that also chose the settings, which makes them optimistic; "
            "only confirmation runs have test scores."
        )
    if not any(row.test.n for row in rows):
        return "Ranked on the validation scores of confirmation runs on fresh seeds; there is no test score."
    return "Settings and epochs were chosen on validation data alone; test scores come from fresh seeds."


def _data(task: TaskSpec, facts: TaskFacts) -> str:
    sizes = [f"{n:,} {'training' if part == 'train' else part}" for part, n in facts.examples.items() if n]
    unit = "tokens" if task.name.startswith("ptb/") else "examples"
    data = f" on {notation.listing(sizes)} {unit}" if sizes and task.name != "toy" else ""
    subset = task.name.startswith(("cifar10/", "cifar100/", "ptb/")) and not facts.official
    ending = ", which is not the complete published data" if subset else ""
    epochs = notation.count(task.epochs, "epoch")
    return f"The task {task.name} ran for {epochs} in {facts.precision}{data}{ending}."
