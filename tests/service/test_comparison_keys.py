"""A new experiment gets the key that format 1 stored for the same task, so that their results pool."""

import pytest

from tests.service.jobs import Job

KEYS = [
    ({"name": "digits"}, "84f557d3e867"),
    ({"name": "toy"}, "302a989b536a"),
    ({"name": "cifar10/cnn"}, "ce42f468333e"),
    ({"name": "cifar100/vgg11", "protocol": "paper"}, "7b9a67e783dc"),
    ({"name": "ptb/lstm3"}, "6fb276852767"),
    (
        {"name": "digits", "epochs": 7, "schedule": "cosine", "clip": 1, "weight_decay": 0.1, "target": 0.9},
        "36db3887b1d7",
    ),
    ({"name": "mine:task", "epochs": 12, "batch_size": 64}, "65a8cb11f561"),
]


@pytest.mark.parametrize(("task", "key"), KEYS)
def test_a_comparison_key_never_changes(service, api, task, key):
    code = {"mine.py": "task = None"} if ":" in task["name"] else None
    job = Job(service, api, {"task": task, "optimizers": ["adam"]}, code)
    assert job.experiment()["comparison"] == key
