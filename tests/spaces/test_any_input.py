"""Any input gives a spec that resolves to itself, or a printable SpecError."""

import copy
import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.spaces.specs import load
from theotune_spaces.plan import plan
from theotune_spaces.presets import preset_names, preset_text
from theotune_spaces.problems import SpecError
from theotune_spaces.spec import Confirm, Range, Resources, Search, Spec, TaskSpec

seeded = settings(derandomize=True, deadline=None, max_examples=400, suppress_health_check=list(HealthCheck))

VALID = {
    "extends": "toy",
    "name": "n",
    "task": {"name": "m:t", "epochs": 9, "precision": "auto", "clip": 1},
    "optimizers": {
        "theopoula": {"lr": [1, 0.1], "eps": "inf", "schedule": "plateau", "patience": {"min": 1, "max": 4}},
        "sgd": {"lr": {"min": 0.1, "max": 1, "log": True}, "nesterov": True},
        "mine": {"use": "m:C", "k": [1, "a"], "betas": [[0.9, 0.99]], "n": {"min": 1, "max": 3}},
    },
    "search": {"sampler": "auto", "trials": 4},
    "confirm": {"top": 1},
    "resources": {"gpus_per_trial": 0.5},
    "include": ["*.csv"],
    "requirements": ["einops"],
}
FIELDS = [
    name for model in (Spec, TaskSpec, Search, Confirm, Resources, Range) for name in model.model_fields
]
WORDS = [
    "use",
    "λ",
    "r",
    "eta",
    "momentum",
    "adam",
    "digits",
    "grid",
    "paper",
    "m:C",
    "none",
    "inf",
    "1e3",
    "",
]
words = st.sampled_from(FIELDS + WORDS) | st.text(st.characters(exclude_categories=[]), max_size=5)
scalars = st.none() | st.booleans() | st.integers(-2, 9) | st.integers() | st.floats() | words
values = st.recursive(
    scalars | st.sampled_from([10**400, b"x", 1j, {1}, "\udc80"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words | scalars, inner, max_size=3),
    max_leaves=4,
)
PIECES = [
    "&a ",
    "*a",
    "<<: ",
    "!!int ",
    "!!bool ",
    "!!null ",
    "!!map ",
    "!x ",
    "? ",
    "- ",
    ": ",
    "\n",
    "\t",
    "\0",
]
PIECES += [
    "---\n",
    "%YAML 1.1\n---\n",
    "%TAG ! x\n",
    '"\\ud800"',
    "0x_",
    "._",
    "1:2",
    "2027-13-45",
    *"[]{},'\"|>#=",
]


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


def holds(source):
    try:
        spec = load(source)
    except SpecError as error:
        assert error.problems
        assert all(str(problem).isprintable() and len(str(problem)) < 2000 for problem in error.problems)
        return
    dumped = json.dumps(spec.model_dump(), allow_nan=False)
    assert load(dumped).model_dump_json() == spec.model_dump_json()
    assert Spec.model_validate_json(dumped).model_dump_json() == spec.model_dump_json()
    assert plan(spec).trials >= len(spec.optimizers)


def test_the_starting_point_is_valid():
    assert list(load(VALID).optimizers) == ["theopoula", "sgd", "mine"]


@seeded
@given(st.data())
def test_a_valid_document_with_anything_put_anywhere(data):
    document = copy.deepcopy(VALID)
    for _ in range(data.draw(st.integers(1, 2))):
        place = data.draw(st.sampled_from(list(containers(document))))
        value = data.draw(scalars | values)
        if isinstance(place, list):
            place.append(value)
        else:
            place[data.draw(st.sampled_from([*place, "use"]) | words)] = value
    holds(document)


@seeded
@given(st.sampled_from(preset_names()), st.lists(st.tuples(st.integers(0, 999), st.sampled_from(PIECES))))
def test_a_preset_with_yaml_syntax_put_anywhere(name, edits):
    parts = preset_text(name).partition("\n")[2].split(" ")
    for position, piece in edits[:3]:
        parts[position % len(parts)] = piece + parts[position % len(parts)]
    holds(" ".join(parts))


@seeded
@given(st.binary(max_size=40) | st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | values)
def test_anything_at_all(source):
    holds(source.encode(errors="surrogatepass") if isinstance(source, str) else source)
