"""Short seeded runs of every task. `python -m tests.releases.curves` adds those that `curves.json` lacks.

A stored result is comparable with a new one only while these stay as they are, so never rewrite an entry.
"""

import json
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import torch

from tests.training.own_code import Recurrent, convolutional, normed, own
from tests.training.packs import load, run, trial
from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.tasks import TASKS
from theotune_workers.tasks.cifar import PUBLISHED

PINNED = Path(__file__).with_name("curves.json")
OWN = {model.__name__: model for model in (normed, convolutional, Recurrent)}
NAMES = [*TASKS, *OWN]


def write_data(root):
    """Random CIFAR and Penn Treebank, in their published layouts."""
    draw = np.random.RandomState(0)
    for classes, labels in ((10, "labels"), (100, "fine_labels")):
        folder = root / PUBLISHED[classes].folder
        folder.mkdir()
        for name in PUBLISHED[classes].files:
            count = 2 if name.startswith(("test", "data_batch")) else 10
            images = draw.randint(256, size=(count, 3072), dtype=np.uint8)
            batch = {"data": images, labels: draw.randint(classes, size=count).tolist()}
            (folder / name).write_bytes(pickle.dumps(batch))
    (root / "ptb").mkdir()
    for split, words in (("train", 40), ("valid", 40), ("test", 4)):
        text = " ".join(f"w{word}" for word in draw.randint(20, size=words))
        (root / "ptb" / f"ptb.{split}.txt").write_text(text + "\n")


def measure(name):
    """The data's fingerprint, and each optimizer's training and validation losses and test score."""
    if name in OWN:
        workload = own(OWN[name], {"precision": "float64", "schedule": "cosine", "clip": 1.0})
    else:
        epochs = 4 if name in ("digits", "toy") else 2
        workload = load(name, precision="float64", epochs=epochs, batch_size=100 if name == "digits" else 9)
    trials = [trial("theopoula", lr=0.01)]
    if name == "digits" or name in OWN:
        trials = [trial(use) for use in OPTIMIZERS if use != "adamp"]  # its formula is tested instead
    results = run(workload, trials)
    curves = {
        one.optimizer: [
            *(loss for epoch in results[one.id].epochs for loss in (epoch.train_loss, epoch.validation_loss)),
            results[one.id].test,
        ]
        for one in trials
    }
    return {"fingerprint": workload.fingerprint, "curves": curves}


if __name__ == "__main__":
    torch.set_num_threads(1)
    pinned = json.loads(PINNED.read_text()) if PINNED.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["THEOTUNE_DATA"] = folder
        write_data(Path(folder))
        pinned |= {name: measure(name) for name in NAMES if name not in pinned}
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in pinned.items())
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
