"""A table of tasks by optimizers, with mean ranks."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from pydantic import BaseModel, Field

from theotune_service.verdict.comparisons import PooledLeaderboard, Source
from theotune_service.verdict.rows import Row, Split
from theotune_service.verdict.significance import Summary
from theotune_spaces.messages import Direction
from theotune_spaces.spec import Params


class GroupTask(BaseModel):
    key: str = Field(description="The key of its leaderboard.")
    title: str
    metric: str | None
    direction: Direction | None
    ranked_on: Split
    experiments: list[Source]


class Cell(BaseModel):
    rank: float = Field(description="Optimizers with equal scores share the mean of their places.")
    score: Summary
    params: Params | None
    tied_with_best: bool


class GroupRow(BaseModel):
    optimizer: str
    title: str
    mean_rank: float = Field(description="Over the tasks that it ran on.")
    cells: list[Cell | None] = Field(description="One for each task; null where it did not run.")


class Group(BaseModel):
    name: str
    tasks: list[GroupTask]
    rows: list[GroupRow] = Field(description="By mean rank, those that ran on every task first.")
    notes: list[str]


def tabulate(name: str, boards: Sequence[PooledLeaderboard]) -> Group:
    boards = [board for board in boards if board.rows]
    columns = [_cells(board) for board in boards]
    entries = {(row.optimizer, row.use): row for board in boards for row in board.rows}
    labels = Counter(label for label, _ in entries)
    rows = []
    for (label, use), row in entries.items():
        cells = [column.get((label, use)) for column in columns]
        suffix = f" ({use})" if labels[label] > 1 and label != use else ""
        mean_rank = fmean(cell.rank for cell in cells if cell)
        rows.append(
            GroupRow(optimizer=label + suffix, title=row.title + suffix, mean_rank=mean_rank, cells=cells)
        )
    rows.sort(key=lambda row: (None in row.cells, row.mean_rank))
    notes = ["Only experiments that succeeded count. A rank does not say whether the gap behind it is real."]
    if any(None in row.cells for row in rows):
        notes.append("Not every optimizer ran on every task, so mean ranks are over different fields.")
    return Group(name=name, tasks=_tasks(boards), rows=rows, notes=notes)


def _tasks(boards: Sequence[PooledLeaderboard]) -> list[GroupTask]:
    names = Counter(board.task for board in boards)
    return [
        GroupTask(
            **board.model_dump(include=set(GroupTask.model_fields)),
            title=board.task if names[board.task] == 1 else f"{board.task} ({board.experiments[0].name})",
        )
        for board in boards
    ]


def _cells(board: PooledLeaderboard) -> dict[tuple[str, str], Cell]:
    def result(row: Row) -> tuple[str, int]:
        summary = getattr(row, board.ranked_on)
        return f"{summary.mean:.12g}" if summary.n else "", len(row.trial_ids) - summary.n

    return {
        (row.optimizer, row.use): Cell(
            rank=fmean(other.rank for other in board.rows if result(other) == result(row)),
            score=getattr(row, board.ranked_on),
            params=row.params,
            tied_with_best=row.tied_with_best,
        )
        for row in board.rows
    }
