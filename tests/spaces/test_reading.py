"""Specs as people and their editors save them."""

import codecs
import json

import pytest

from tests.spaces.specs import load, mistakes, space, with_optimizers
from theotune_spaces.reading import read_document

DOCUMENT = {
    "name": "Zoë 🔬",
    "task": {"name": "digits", "epochs": 12},
    "optimizers": {"theopoula": {"lr": [0.5, 0.001], "eps": 1, "beta": 1e12}, "adam": {"lr": [0.5, 0.001]}},
}
TEXT = """\
name: Zoë 🔬
task:
  name: digits
  epochs: 12
optimizers:
  theopoula:
    lr: [0.5, 0.001]
    eps: 1
    beta: 1e12
  adam:
    lr: [0.5, 0.001]
"""
JSON = json.dumps(DOCUMENT, ensure_ascii=False, indent=2)

VARIANTS = {
    "yaml": TEXT,
    "json": JSON,
    "yaml with a byte-order mark": codecs.BOM_UTF8 + TEXT.encode(),
    "json with a byte-order mark": codecs.BOM_UTF8 + JSON.encode(),
    "yaml from PowerShell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "json from PowerShell": JSON.replace("\n", "\r\n").encode("utf-16"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "json with tabs and escapes": json.dumps(DOCUMENT, indent="\t"),
    "json with a trailing comma": JSON.replace('"epochs": 12', '"epochs": 12,'),
    "document markers": f"---\n{TEXT}...\n",
    "short numbers": TEXT.replace("0.5", ".5").replace("0.001", "1e-3").replace("1e12", "1.0E+12"),
    "quoted numbers": TEXT.replace("0.5", "'.5'").replace("1e12", '"1e12"').replace(": 12", ": '12'"),
    "a typeset minus": TEXT.replace("0.001", "1e−3"),
    "a count with a point": TEXT.replace(": 12", ": 12.0"),
    "capitals": TEXT.replace("theopoula", "TheoPouLa").replace("digits", "DIGITS").replace("task", "Task"),
    "greek": TEXT.replace("lr", "λ").replace("eps:", "ε:").replace("beta", "β"),
    "other greek": TEXT.replace("lr", "Λ").replace("eps:", "ϵ:"),
    "long names": TEXT.replace("lr", "Lambda", 1).replace("lr", "learning-rate").replace("eps:", "epsilon:"),
    "decomposed accents": TEXT.replace("ë", "e\u0308"),
    "an anchor": TEXT.replace("[0.5, 0.001]", "&rates X", 1)
    .replace("[0.5, 0.001]", "*rates")
    .replace("X", "[0.5, 0.001]"),
    "a merge": "x-shared: &shared {lr: [0.5, 0.001]}\n" + TEXT.replace("lr: [0.5, 0.001]", "<<: *shared"),
    "repeated choices": TEXT.replace("[0.5, 0.001]", "[0.5, 0.001, '0.5', 1e-3]"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_way_of_writing_gives_the_same_spec(variant):
    spec = load(VARIANTS[variant])
    assert spec.name == "Zoë 🔬"
    assert (spec.task.name, spec.task.epochs) == ("digits", 12)
    assert spec.optimizers["theopoula"].space == {"lr": [0.5, 0.001], "eps": 1, "beta": 1e12}
    assert spec.model_dump_json() == load(DOCUMENT).model_dump_json()


def test_exponents_are_numbers():
    assert read_document(b"lr: [1e-3, 5e-4]\nbeta: 1e12") == {"lr": [0.001, 0.0005], "beta": 10.0**12}


@pytest.mark.parametrize("word", ["1.10", "007", "2027-01-02", "no", "true", "1e3", "12:30", "="])
def test_names_and_labels_that_look_like_something_else_stay_text(word):
    spec = load(f"name: {word}\ngroup: {word}\ntask: digits\noptimizers:\n  {word}: {{use: adam}}")
    assert (spec.name, spec.group, list(spec.optimizers)) == (word, word, [word])


def test_a_name_keeps_every_character():
    name = '=1+1 <b>"x"</b> $(id) ../é_%'
    assert load(with_optimizers("adam", f"name: {name}")).name == name


def test_own_keys_beat_merged_ones_and_earlier_merges_beat_later():
    entry = "adam: {lr: 0.3, <<: [{lr: 0.1, eps: 0.5}, {eps: 0.7, beta1: 0.8}]}"
    assert space(entry) == {"lr": 0.3, "eps": 0.5, "beta1": 0.8}


@pytest.mark.parametrize(
    "source",
    [
        with_optimizers("adam: {lr: 0.1, lr: 0.2}"),
        with_optimizers("adam: {<<: {eps: 1}, lr: 0.1, lr: 0.2}"),
        with_optimizers("adam: {<<: {lr: 0.1, lr: 0.2}}"),
        '{"task": "digits", "optimizers": {"adam": {"lr": 0.1, "lr": 0.2}}}',
    ],
)
def test_a_repeated_key_is_refused_even_after_a_client_has_passed_it_on(source):
    expected = {"optimizers.adam.lr": "is given twice"}
    assert mistakes(source) == expected
    assert mistakes(json.dumps(read_document(source.encode()))) == expected


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "empty"),
        ("# nothing\n", "empty"),
        ("- digits", "must be a mapping"),
        ("task:\n\tname: digits", "line 2, column 1"),
        ("task:\n\tname: digits", "not tabs"),
        ("```yaml\ntask: digits\n```", "remove the ```"),
        ('// mine\n{"task":"digits"}', "comments start with #"),
        ("task: digits\n---\ntask: toy", "one spec"),
        ("task: [digits", "not valid YAML"),
        ("task: *missing", "undefined alias"),
        ("task: !!python/object/apply:os.getcwd []", "no tags"),
        ("task: !!binary ZGlnaXRz", "no tags"),
        ("? [a, b]\n: 1", "a key must be a word"),
        ("task: {<<: 1}", "mappings only"),
        ('name: "\\UFFFFFFFF"', "not valid YAML"),
        ("%YAML 1.7\n---\ntask: digits", "not valid YAML"),
        ("name: Zoë".encode("cp1252"), "UTF-8"),
    ],
)
def test_an_unreadable_file_is_refused_with_the_cause(source, cause):
    assert cause in mistakes(source)[""]
