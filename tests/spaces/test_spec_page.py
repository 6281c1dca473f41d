"""docs/spec.md says what the code does."""

import re
from pathlib import Path

import pytest

from tests.spaces.specs import load, mistakes
from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.plan import plan
from theotune_spaces.presets import preset_names
from theotune_spaces.reading import read_document
from theotune_spaces.spec import Confirm, Resources, Search, Spec, TaskSpec

PAGE = (Path(__file__).parents[2] / "docs" / "spec.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("example", re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL), ids=lambda _: "yaml")
def test_the_examples_are_valid(example):
    assert plan(load(example)).trials >= 15


def test_the_sample_refusal_is_real():
    found = mistakes("task: digts\noptimizers: {adam: {lr: 0}}\nsearch: {sampler: tep}")
    assert [field for field, message in found.items() if f"{field}: {message}\n" in PAGE] == list(found)


def test_every_field_and_preset_is_there():
    fields = {name for model in (Spec, TaskSpec, Search, Confirm, Resources) for name in model.model_fields}
    presets = {name.removesuffix("-paper") for name in preset_names()}
    assert fields | presets <= set(re.findall(r"`([\w-]+)`", PAGE))


def test_the_table_of_optimizers_is_the_catalogue():
    rows = re.findall(r"^\| `(\w+)` \| `(lr: .*)` \| `(.*)` \|$", PAGE, re.MULTILINE)
    table = {name: [read_document(f"{{{cell}}}".encode()) for cell in cells] for name, *cells in rows}
    assert table == {name: [known.reference, known.default_space] for name, known in OPTIMIZERS.items()}
