"""What a spec means."""

import json
import math

import numpy as np
import pytest

from tests.spaces.specs import load, space, with_optimizers
from theotune_spaces.optimizers import OPTIMIZERS, split_setting
from theotune_spaces.plan import grid
from theotune_spaces.spec import Range


def test_only_task_and_optimizers_are_required():
    spec = load("task: CIFAR10/VGG11\noptimizers: Adam")
    assert spec.name == spec.task.name == "cifar10/vgg11"
    assert (spec.task.epochs, spec.task.batch_size, spec.task.weight_decay) == (200, 128, 5e-4)
    assert (spec.search.seeds, spec.confirm.top, spec.confirm.seeds) == (1, 2, 5)


@pytest.mark.parametrize("written", ["[adam, SGD]", "[{adam: }, sgd]", "{adam: {}, sgd: {use: SGD}}"])
def test_shorthands_for_optimizers(written):
    assert load(f"task: digits\noptimizers: {written}") == load(with_optimizers("adam: , sgd: "))


@pytest.mark.parametrize(("written", "seeds"), [("0", 0), ("false", 0), ("'0'", 0), ("3", 3), ("", 5)])
def test_a_bare_confirm_is_its_seeds(written, seeds):
    assert load(with_optimizers("adam", f"confirm: {written}")).confirm.seeds == seeds


def test_extends_merges_sections_and_replaces_optimizers():
    spec = load("extends: CIFAR100-vgg11-paper\ntask: {Epochs: 20}\nconfirm: {top: 1}\noptimizers: [sgd]")
    assert (spec.name, spec.group) == ("cifar100-vgg11-paper", "cifar-paper")
    assert (spec.task.name, spec.task.protocol, spec.task.epochs) == ("cifar100/vgg11", "paper", 20)
    assert (spec.confirm.top, spec.confirm.seeds) == (1, 3)
    assert list(spec.optimizers) == ["sgd"]


def test_another_task_brings_its_own_recipe_and_null_clears_a_field():
    spec = load("extends: cifar10-vgg11\ntask: digits\ngroup: null")
    assert (spec.task.epochs, spec.task.weight_decay, spec.group) == (30, 0, None)
    assert load("extends: ptb-lstm1\ntask: {clip: null}").task.clip is None


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_default_space_has_15_settings_with_the_reference_among_them(name):
    spec = load(with_optimizers(name))
    settings = [split_setting(name, params, spec.task)[0] for params in grid(spec.optimizers[name].space)]
    assert len({json.dumps(setting) for setting in settings}) == len(settings) == 15
    assert OPTIMIZERS[name].reference in settings


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_reference_setting_can_be_written_out(name):
    reference = OPTIMIZERS[name].reference
    assert load({"task": "digits", "optimizers": {name: reference}}).optimizers[name].space == reference


def test_training_options_alone_keep_the_default_space():
    assert space("mine: {use: adamw, weight_decay: 0.1}") == space("adamw") | {"weight_decay": 0.1}


def test_one_named_parameter_leaves_the_others_at_the_reference():
    assert space("theopoula: {eps: .inf}") == {"eps": "inf"}


def test_the_papers_protocol_fixes_empty_baselines():
    spec = load("task: {name: cifar10/cnn, protocol: Paper}\noptimizers: {sgd: , adam: {lr: [1, 2]}}")
    assert [entry.space for entry in spec.optimizers.values()] == [{"lr": 0.1}, {"lr": [1, 2]}]


def test_labels_keep_their_spelling():
    assert list(load(with_optimizers("No Boost: {use: TheoPouLa}, ADAM: ")).optimizers) == [
        "No Boost",
        "adam",
    ]


@pytest.mark.parametrize(
    ("entry", "canonical"),
    [
        ("sgd: {lr: [1, 1.0, '1', 1e0]}", '{"lr": [1.0]}'),
        ("sgd: {momentum: -0.0, lr: 2}", '{"lr": 2.0, "momentum": 0.0}'),
        ("sgd: {nesterov: ['true', no]}", '{"nesterov": [true, false]}'),
        ("sgd: {lr: {min: 1, max: '1'}}", '{"lr": 1.0}'),
        ("sgld: {beta: [inf, .inf, Infinity, ∞, 1]}", '{"beta": ["inf", 1.0]}'),
        ("asgd: {lr: 1, patience: [2.0, '2', 3]}", '{"lr": 1.0, "patience": [2, 3]}'),
        ("sgd: {lr: 1, clip: [null, none, 1]}", '{"lr": 1.0, "clip": [null, 1.0]}'),
        ("sgd: {lr: 1, schedule: [Cosine, cosine]}", '{"lr": 1.0, "schedule": ["cosine"]}'),
        ("my.code:Lion", "{}"),
        ("a: {use: m:C, k: [3, '4', '.5', fast, 'False', ~]}", '{"k": [3, 4, 0.5, "fast", false, null]}'),
        ("a: {use: m:C, k: [1, true, .inf]}", '{"k": [1, true, "inf"]}'),
        ("a: {use: m:C, betas: [[0.9, '0.99'], [0.9, 0.99], [1, 2]]}", '{"betas": [[0.9, 0.99], [1, 2]]}'),
        ("a: {use: m:C, λ: 1, epsilon: 2, L: 3, Clip: 4}", '{"L": 3, "clip": 4.0, "epsilon": 2, "lr": 1}'),
        ("a: {use: m:C, space: 1, model_config: 2}", '{"model_config": 2, "space": 1}'),
    ],
)
def test_values_are_canonical_and_resolve_to_themselves(entry, canonical):
    assert json.dumps(space(entry)) == canonical
    dumped = load(with_optimizers(entry)).model_dump_json()
    assert load(dumped).model_dump_json() == dumped


def test_a_range_is_integer_for_a_count_or_on_request():
    assert space("asgd: {patience: {min: 2, max: 9}}")["patience"] == Range(min=2, max=9, integer=True)
    assert space("a: {use: m:C, k: {min: 0, max: 1}}")["k"] == Range(min=0, max=1)
    assert space("a: {use: m:C, k: {MIN: 0, max: '4', integer: true}}")["k"].integer


def test_python_values_from_a_notebook():
    rates = (np.float32(0.5), np.int64(2))
    entries = {"asgd": {"lr": rates, "patience": range(1, 3)}, "theopoula": {"eps": math.inf}}
    spec = load({"task": "digits", "optimizers": entries})
    assert spec.optimizers["asgd"].space == {"lr": [0.5, 2.0], "patience": [1, 2]}
    assert spec.optimizers["theopoula"].space == {"eps": "inf"}


def test_own_code_keeps_its_case_and_takes_files_and_packages():
    spec = load(
        "task: My.Code:Task\noptimizers: adam\ninclude: data/**/*.csv\n"
        "requirements: ['einops>=0.8', 'a[b]==1; python_version > \"3\"']"
    )
    assert (spec.task.name, spec.include, spec.needs_code) == ("My.Code:Task", ["data/**/*.csv"], True)
    assert len(spec.requirements) == 2


@pytest.mark.parametrize(
    ("written", "kind"),
    [("k: {min: 2, max: 10}", int), ("k: {min: 2.0, max: 10}", float), ("lr: {min: 1, max: 30}", float)],
)
def test_whole_ends_stay_whole_for_the_worker_to_judge(written, kind):
    spec = load(load(with_optimizers(f"a: {{use: m:C, {written}}}")).model_dump_json())
    (domain,) = spec.optimizers["a"].space.values()
    assert (type(domain.min), domain.integer) == (kind, False)


def test_a_quoted_word_is_text():
    assert space("""a: {use: m:C, mode: ["no", 'on', "a,b"]}""") == {"mode": ["no", "on", "a,b"]}


@pytest.mark.parametrize("decay", [0, 0.1])
def test_a_decay_written_for_the_task_holds_in_every_default_space(decay):
    spec = load({"task": {"name": "cifar10/cnn", "weight_decay": decay}, "optimizers": ["adamw", "adamp"]})
    assert all("weight_decay" not in entry.space for entry in spec.optimizers.values())
    assert (
        load({"task": "cifar10/cnn", "optimizers": "adamw"}).optimizers["adamw"].space["weight_decay"] == 0.01
    )
