"""What is refused, and with which words."""

import datetime

import pytest

from tests.spaces.specs import load, mistakes, with_optimizers


def test_all_mistakes_come_at_once_with_the_nearest_word():
    found = mistakes(
        """
        nmae: x
        epochs: 3
        seed: 1
        seed: 2
        task: {name: digts, epoch: 3, batch_size: 0}
        optimizers:
          theopula:
          adam: {betas: 0.9, lr: 0, eps: []}
          sgd: {nesterov: true, momentum: 0}
        search: {sampler: tep, seeds: true}
        """
    )
    expected = {
        "nmae": "did you mean 'name'?",
        "epochs": "belongs under `task`",
        "seed": "twice",
        "task.name": "did you mean 'digits'?",
        "task.epoch": "did you mean 'epochs'?",
        "task.batch_size": "greater than or equal to 1",
        "optimizers.theopula": "did you mean 'theopoula'?",
        "optimizers.adam.betas": "did you mean 'beta",
        "optimizers.adam.lr": "greater than 0",
        "optimizers.adam.eps": "empty list",
        "optimizers.sgd.nesterov": "momentum",
        "search.sampler": "did you mean 'tpe'?",
        "search.seeds": "not true or false",
    }
    assert found.keys() == expected.keys()
    assert {field: found[field] for field, words in expected.items() if words not in found[field]} == {}


@pytest.mark.parametrize(
    ("entry", "field", "words"),
    [
        ("theopoula: {λ: [0.1, -1]}", "theopoula.lr", "greater than 0, not -1"),
        ("theopoula: {ε: 0}", "theopoula.eps", "greater than 0"),
        ("theopoula: {lr: 1, Lambda: 2}", "theopoula.lr", "twice, as 'lr' and 'Lambda'"),
        ("theopoula: {lamda: 1}", "theopoula.lamda", "did you mean 'lambda'?"),
        ("theopoula: {momentum: 0.9}", "theopoula.momentum", "no such parameter"),
        ("theopoula: {lr: .nan}", "theopoula.lr", "finite"),
        ("theopoula: {lr: inf}", "theopoula.lr", "finite"),
        ("theopoula: {beta: -.inf}", "theopoula.beta", "finite"),
        ("theopoula: {lr: true}", "theopoula.lr", "not true or false"),
        ("theopoula: {lr: }", "theopoula.lr", "is empty"),
        ("theopoula: {lr: '0,1'}", "theopoula.lr", "decimals as 0.5"),
        ("theopoula: {lr: [[1, 2]]}", "theopoula.lr", "not a list"),
        ("theopoula: {lr: 2027-01-02}", "theopoula.lr", "must be a number"),
        ("theopoula: {r: [1, 2]}", "theopoula.r", "`eta` above 0"),
        ("theopoula: {eps: {min: 1, max: inf}}", "theopoula.eps.max", "finite"),
        ("adam: {eps: inf}", "adam.eps", "only theopoula"),
        ("adam: {beta2: 1}", "adam.beta2", "less than 1"),
        ("adam: {lr: {min: 1, max: 0.1}}", "adam.lr", "reversed"),
        ("adam: {lr: {min: 0, max: 1}}", "adam.lr", "greater than 0"),
        ("adam: {lr: {min: 1}}", "adam.lr.max", "required"),
        ("adam: {lr: {min: 1, max: 2, lgo: true}}", "adam.lr.lgo", "did you mean 'log'?"),
        ("adam: {lr: {min: 1, max: 2, integer: true}}", "adam.lr", "not a count"),
        ("adam: {weight_decay: {min: 0, max: 1, log: true}}", "adam.weight_decay", "through zero"),
        ("adam: {schedule: cosin}", "adam.schedule", "did you mean 'cosine'?"),
        ("adam: {schedule: cosine, decay_factor: [0.1, 0.5]}", "adam.decay_factor", "no effect"),
        ("adam: {schedule: plateau, decay_at: {min: 0.5, max: 0.9}}", "adam.decay_at", "no effect"),
        ("adam: {patience: [5, 10]}", "adam.patience", "no effect"),
        ("adam: {schedule: plateu, patience: [5, 10]}", "adam.schedule", "did you mean 'plateau'?"),
        ("asgd: {patience: {min: 1.5, max: 3}}", "asgd.patience", "whole number"),
        ("adamp: {wd_ratio: [0.1, 0.01]}", "adamp.wd_ratio", "`weight_decay` above 0"),
        ("sgd: {nesterov: true, momentum: [0, 0.9]}", "sgd.nesterov", "momentum"),
        ("sgd: {nesterov: {min: 0, max: 1}}", "sgd.nesterov", "no range"),
        ("sgd: 0.1", "sgd", "a mapping"),
        ("sgd: , SGD: ", "sgd", "twice"),
        ("no-boost: {lr: 1}", "no-boost", "needs `use`"),
        ("mine: {use: adma}", "mine.use", "did you mean 'adam'?"),
        ("mine: {use: 'os;id:C'}", "mine.use", "module:attribute"),
        ("mine: {use: code.py:C}", "mine.use", "module:attribute"),
        ("mine: {use: 'a:b:c'}", "mine.use", "module:attribute"),
        ("mine: {use: m:C, a b: 1}", "mine.a b", "argument"),
        ("mine: {use: m:C, params: 1}", "mine.params", "taken"),
        ("mine: {use: m:C, k: nan}", "mine.k", "not nan"),
        ("mine: {use: m:C, k: no}", "mine.k", "true or false"),
        ("mine: {use: m:C, k: [[a]]}", "mine.k", "tuple"),
        ("mine: {use: m:C, k: {min: 0.5, max: 2, integer: true}}", "mine.k", "whole numbers"),
        ("mine: {use: m:C, weight_decay: -1}", "mine.weight_decay", "greater than or equal to 0"),
    ],
)
def test_a_mistake_in_an_optimizer(entry, field, words):
    found = mistakes(with_optimizers(entry))
    assert list(found) == [f"optimizers.{field}"]
    assert words in found[f"optimizers.{field}"]


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"task": None}, "task", "required"),
        ({"task": {"epochs": 3}}, "task.name", "required"),
        ({"task": ["digits"]}, "task", "a mapping"),
        ({"task": "../x:y"}, "task.name", "module:attribute"),
        ({"task": {"name": "digits", "epochs": 2.5}}, "task.epochs", "whole number"),
        ({"task": {"name": "digits", "protocol": "paper"}}, "task.protocol", "CIFAR"),
        ({"task": {"name": "cifar:Mine", "protocol": "paper"}}, "task.protocol", "CIFAR"),
        ({"task": {"name": "digits", "target": 95}}, "task.target", "fraction"),
        ({"optimizers": []}, "optimizers", "at least one"),
        ({"optimizers": [1]}, "optimizers", "names"),
        ({"optimizers": ["adam", "adam"]}, "optimizers.adam", "twice"),
        ({"optimizers": {1: {"use": "adam"}}}, "optimizers", "must be text"),
        ({"search": {"sampler": "grid", "trials": 14}}, "search.trials", "below the 15 settings"),
        ({"resources": {"gpus_per_trial": 2}}, "resources.gpus_per_trial", "less than or equal to 1"),
        ({"name": "a\nb"}, "name", "line breaks"),
        ({"name": "\ud800"}, "name", "broken Unicode"),
        ({"name": datetime.date(2027, 1, 2)}, "name", "not date"),
        ({"seed": 10**5000}, "seed", "too large"),
        ({"requirements": ["einops"]}, "requirements", "no effect"),
        *[
            ({"task": "m:t", "requirements": [text]}, "requirements", "plain requirement")
            for text in ("-r x.txt", "--no-deps", "./local", "a @ file:///a.whl", "a b", "a; os_name=='\\x'")
        ],
        *[
            ({"task": "m:t", "include": [glob]}, "include", "leaves")
            for glob in ("../x", "a/../../x", "/etc/*", "~/x", "C:/x", "..\\x")
        ],
        *[({"task": "m:t", "include": [glob]}, "include", "not a glob") for glob in (".", "**.csv")],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_elsewhere(change, field, words):
    found = mistakes({"task": "digits", "optimizers": "adam"} | change)
    assert list(found) == [field]
    assert words in found[field]


def test_a_grid_over_a_range():
    found = mistakes(with_optimizers("adam: {lr: {min: 0.1, max: 1}}", "search: {sampler: grid, trials: 3}"))
    assert list(found) == ["optimizers.adam.lr"]
    assert "sampler: grid" in found["optimizers.adam.lr"]


def test_a_misspelt_preset_is_the_only_mistake():
    found = mistakes("extends: cifar10-vg11\ntask: {protocol: paper}")
    assert found == {"extends": "unknown preset 'cifar10-vg11'; did you mean 'cifar10-vgg11'?"}


@pytest.mark.parametrize(
    "entry",
    [
        "adam: {decay_at: [0.5, 0.75]}",  # the task's recipe has a step schedule
        "adam: {schedule: [cosine, plateau], patience: [1, 2], decay_factor: [0.1, 0.5]}",
        "asgd: {patience: [1, 2]}",  # averaging is part of the method
        "tusla: {r: [1, 2]}",  # its taming uses r even without η
        "theopoula: {eta: [0, 1e-4], r: [1, 2]}",
        "sgd: {nesterov: [true, false]}",
    ],
)
def test_a_combination_that_has_an_effect_is_accepted(entry):
    assert len(load(with_optimizers(entry)).optimizers) == 1


@pytest.mark.parametrize(
    ("written", "remedy"),
    [
        ("betas: [0.9, 0.99]", "[[0.9, 0.99]]"),
        ("betas: '(0.9, 0.99)'", "[[0.5, 0.1]]"),
        ("nesterov: 'false,true'", "choices as ["),
        ("rho: '0,5'", "decimals as 0.5"),
        ("nesterov: [no, yes]", "write true or false"),
    ],
)
def test_what_would_reach_the_user_s_class_as_something_else_is_refused(written, remedy):
    (message,) = mistakes(with_optimizers(f"a: {{use: m:C, {written}}}")).values()
    assert remedy in message


@pytest.mark.parametrize(
    ("task", "entry", "field"),
    [
        ("name: m:t, epochs: 2, schedule: step", "", "task.schedule"),
        ("name: digits, epochs: 4", "decay_at: [0.5, 0.9]", "optimizers.sgd.schedule"),
        ("name: digits, epochs: 1", "schedule: [cosine, plateau]", "optimizers.sgd.schedule"),
    ],
)
def test_a_schedule_that_could_never_act_is_refused(task, entry, field):
    assert list(mistakes(f"task: {{{task}}}\noptimizers: {{sgd: {{{entry}}}}}")) == [field]
