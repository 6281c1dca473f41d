"""Past a limit the refusal names it, and costs little."""

import json
import subprocess
import sys
import tracemalloc

import pytest

from tests.spaces.specs import load, mistakes, with_optimizers
from theotune_spaces import limits
from theotune_spaces.plan import plan

THOUSAND = [step / 1000 for step in range(1, 1001)]
BILLION = {"task": "digits", "optimizers": {"theopoula": dict.fromkeys(("lr", "eps", "beta"), THOUSAND)}}


def bomb(level):
    lines = (f"a{n + 1}: &a{n + 1} " + level.replace("*", ", ".join([f"*a{n}"] * 9)) for n in range(12))
    return "\n".join(["a0: &a0 {x: 1}", *lines])


def holding_itself():
    document = {}
    document["task"] = document
    return document


TOO_MUCH = {
    "a billion settings": (BILLION, "1,000,000,010 trials"),
    "a billion settings, as JSON": (json.dumps(BILLION), "1,000,000,010 trials"),
    "many seeds": (BILLION | {"search": {"trials": 2000, "seeds": 100}}, "200,010 trials"),
    "a grid past any float": (
        {"task": "digits", "optimizers": {"m:C": {f"p{n}": [0, 1] for n in range(2000)}}},
        "about 1e602 trials",
    ),
    "an alias bomb": (bomb("[*]"), "aliases expanded"),
    "a merge bomb": (bomb("{<<: [*]}"), "aliases expanded"),
    "an endless range": ({"include": range(10**12)}, "10,000 values"),
    "an alias in itself": ("task: &a [*a]", "nested deeper"),
    "a merge of itself": ("task: &a {<<: *a}", "nested deeper"),
    "a mapping in itself": (holding_itself(), "nested deeper"),
    "deep YAML": ("- " * 100_000, "nested deeper"),
    "deep JSON": ('{"a":' * 30_000 + "1" + "}" * 30_000, "nested deeper"),
    "a large body": (b" " * (limits.SPEC_BYTES + 1), "256 KiB"),
    "many optimizers": ({"optimizers": {f"o{n}": {"use": "sgd"} for n in range(101)}}, "limit is 100"),
    "many mistakes": ({f"k{n}": 1 for n in range(5000)}, "stopped after 100 mistakes"),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_refused_in_little_memory(case):
    source, cause = TOO_MUCH[case]
    tracemalloc.start()
    try:
        found = mistakes(source)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert cause in " ".join(found.values())
    assert peak < 20 * 2**20


def test_a_huge_space_with_a_budget_is_fine():
    assert plan(load(BILLION | {"search": {"trials": 30}})).trials == 30


@pytest.mark.parametrize("filler", ["x", "1"])
@pytest.mark.parametrize(
    "template",
    [
        with_optimizers("adam", "name: HUGE"),
        with_optimizers("adam", "extends: HUGE"),
        with_optimizers("adam: {lr: HUGE}"),
        with_optimizers("a: {use: m:C, k: [HUGE]}"),
        '{"task": "digits", "optimizers": {"HUGE": {"use": "adam"}}}',
        '{"task": "digits", "optimizers": "adam", "HUGE": 1}',
    ],
)
def test_a_10000_character_value_is_refused_and_not_echoed(template, filler):
    found = mistakes(template.replace("HUGE", filler * 10_000))
    assert list(found.values()) == ["has 10,000 characters; the limit is 200"]
    assert len(str(found)) < 200


def test_checking_a_spec_imports_nothing_heavy():
    script = (
        "import sys; from theotune_spaces import plan, resolve;"
        "plan.plan(resolve.resolve({'extends': 'digits'})); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"numpy", "optuna", "packaging", "ray", "scipy", "torch"} & set(modules.stdout.split())
