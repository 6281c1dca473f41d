"""Short ways to a resolved spec, or to its mistakes."""

import pytest

from theotune_spaces.problems import SpecError
from theotune_spaces.reading import read_document
from theotune_spaces.resolve import resolve


def load(source):
    """From text, bytes or a document."""
    source = source.encode() if isinstance(source, str) else source
    return resolve(read_document(source) if isinstance(source, bytes) else source)


def mistakes(source):
    with pytest.raises(SpecError) as refusal:
        load(source)
    return {problem.field: problem.message for problem in refusal.value.problems}


def with_optimizers(optimizers, rest=""):
    return f"task: digits\noptimizers: {{{optimizers}}}\n{rest}"


def space(entry):
    (only,) = load(with_optimizers(entry)).optimizers.values()
    return only.space
