"""The presets hold the paper's experiments, and its figures appear beside those alone."""

from collections import defaultdict

import pytest

from tests.spaces.specs import load
from theotune_spaces.messages import TaskFacts
from theotune_spaces.optimizers import split_setting
from theotune_spaces.plan import budget, grid
from theotune_spaces.presets import preset_names, preset_summary, preset_text
from theotune_spaces.problems import SpecError
from theotune_spaces.published import published
from theotune_spaces.tasks import TASKS

PAPER_GRID = {"lr": [1, 0.5, 0.1, 0.05, 0.01], "eps": [1, 0.1, 0.01], "beta": 1e12}
BASELINES = {"sgd", "adam", "amsgrad", "rmsprop", "adabelief", "adabound", "adamp"}
CIFAR = [f"cifar{classes}-{net}" for classes in (10, 100) for net in ("vgg11", "resnet34", "densenet121")]
OFFICIAL = TaskFacts.model_construct(official=True)


def preset(name, **changes):
    return load({"extends": name, **changes})


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_is_the_same_pasted_extended_or_dumped(name):
    spec = preset(name)
    assert spec.name == name
    assert spec == load(preset_text(name)) == load(spec.model_dump_json())
    assert preset_text(name).startswith(f"# {preset_summary(name)}\n")


def test_every_task_has_a_preset():
    assert {preset(name).task.name for name in preset_names()} == set(TASKS)


def test_a_presets_name_is_never_a_path():
    with pytest.raises(SpecError, match="unknown preset"):
        preset_text("../presets/digits")


def test_groups_form_the_papers_tables():
    groups = defaultdict(set)
    for name in preset_names():
        groups[preset(name).group].add(name)
    assert groups["cifar"] == set(CIFAR)
    assert groups["cifar-paper"] == {f"{name}-paper" for name in CIFAR}
    assert groups["ptb"] == {"ptb-lstm1", "ptb-lstm2", "ptb-lstm3"}


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("digits", BASELINES),
        ("cifar10-cnn", {"sgd", "adam", "adabelief"}),
        *[(name, BASELINES | {"no-boost"}) for name in CIFAR],
    ],
)
def test_all_are_tuned_alike(name, others):
    spec = preset(name)
    assert spec.task.name == name.replace("-", "/")
    assert spec.optimizers["theopoula"].space == PAPER_GRID
    assert {label: budget(spec, label) for label in spec.optimizers} == dict.fromkeys(
        {"theopoula", *others}, 15
    )


def test_the_toy_baselines_are_at_torchs_defaults():
    spec = preset("toy")
    own = {
        label: split_setting(entry.use, next(grid(entry.space)), spec.task)[0]
        for label, entry in spec.optimizers.items()
    }
    rates = {label: setting["lr"] for label, setting in own.items()}
    assert rates == {"theopoula": 0.01, "sgd": 1e-3, "adam": 1e-3, "amsgrad": 1e-3, "rmsprop": 1e-2}
    assert own["sgd"]["momentum"] == 0


@pytest.mark.parametrize(
    "name", [*(f"{name}-paper" for name in CIFAR), "ptb-lstm1", "ptb-lstm2", "ptb-lstm3"]
)
def test_every_entry_of_a_paper_preset_has_its_figure_on_the_full_data_alone(name):
    spec = preset(name)
    assert (spec.task.name, spec.confirm.seeds) == (name.removesuffix("-paper").replace("-", "/"), 3)
    for label in spec.optimizers:
        assert published(spec, OFFICIAL, label) is not None
        assert published(spec, TaskFacts.model_construct(official=False), label) is None


@pytest.mark.parametrize(
    ("name", "label", "score", "source"),
    [
        ("cifar10-vgg11-paper", "theopoula", 0.9210, "Table 2"),
        ("cifar10-densenet121-paper", "adam", 0.9321, "Table 2"),
        ("cifar100-resnet34-paper", "sgd", 0.7716, "Table 2"),
        ("cifar100-vgg11-paper", "no-boost", 0.6811, "Table 4"),
        ("ptb-lstm1", "asgd", 82.85, "Table 3"),
        ("ptb-lstm2", "adabelief", 67.34, "Table 3"),
        ("ptb-lstm3", "theopoula", 61.07, "Table 3"),
    ],
)
def test_the_figures(name, label, score, source):
    figure = published(preset(name), OFFICIAL, label)
    assert (figure.score, figure.source) == (score, source)


def test_a_difference_in_epochs_is_stated():
    def note(name, **task):
        return published(preset(name, task=task), OFFICIAL, "theopoula").note

    assert note("cifar10-vgg11-paper") == "The paper trains for 500 epochs, this run for 200."
    assert note("cifar10-vgg11-paper", epochs=500, decay_at=0.3) is None
    assert note("ptb-lstm1", epochs=6) == "The paper trains for 750 epochs, this run for 6."
    assert note("ptb-lstm1") is None


def test_the_figure_follows_the_method_not_the_label():
    spec = preset("cifar10-vgg11-paper", optimizers={"adam": {"use": "theopoula", "lr": 0.1, "eps": 0.1}})
    assert published(spec, OFFICIAL, "adam").score == 0.9210


@pytest.mark.parametrize(
    ("name", "task", "entry"),
    [
        ("cifar10-vgg11", {}, {"use": "theopoula"}),
        ("cifar10-cnn", {"protocol": "paper"}, {"use": "theopoula"}),
        ("cifar10-vgg11-paper", {"batch_size": 64}, {"use": "adam"}),
        ("cifar10-vgg11-paper", {"weight_decay": 0}, {"use": "adam"}),
        ("cifar10-vgg11-paper", {"decay_at": 0.5}, {"use": "adam"}),
        ("cifar10-vgg11-paper", {}, {"use": "adam", "schedule": "cosine"}),
        ("cifar10-vgg11-paper", {}, {"use": "adam", "lr": [1e-3, 1e-2]}),
        ("cifar10-vgg11-paper", {}, {"use": "adam", "lr": {"min": 1e-4, "max": 1}}),
        ("cifar10-vgg11-paper", {}, {"use": "sgd", "momentum": 0}),
        ("cifar10-vgg11-paper", {}, {"use": "theopoula", "lr": 1}),
        ("cifar10-vgg11-paper", {}, {"use": "theopoula", "eps": [0.1, "inf"]}),
        ("cifar10-vgg11-paper", {}, {"use": "adamw"}),
        ("cifar10-vgg11-paper", {}, {"use": "mine:Adam"}),
        ("ptb-lstm1", {}, {"use": "theopoula", "lr": 10, "eps": 100, "beta": 1e10}),
        ("ptb-lstm1", {"clip": None}, {"use": "asgd", "lr": 10}),
    ],
)
def test_no_figure_beside_another_experiment(name, task, entry):
    assert published(preset(name, task=task, optimizers={"adam": entry}), OFFICIAL, "adam") is None
