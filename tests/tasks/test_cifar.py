import hashlib
import math
import pickle
import tarfile
from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
from torchvision.transforms.v2 import functional as transforms

from tests.tasks.published_data import load, losses_on_one_batch, require
from theotune_workers.tasks.cifar import PUBLISHED, crop_and_flip
from theotune_workers.tasks.convnets import CONVNETS
from theotune_workers.tasks.downloads import DataError

MEAN, DEVIATION = [0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010]


def write_batch(path, pixels, labels, protocol=2):
    path.write_bytes(pickle.dumps({"data": pixels, "labels": labels}, protocol))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """CIFAR-10's layout, with 40 random images in each file."""
    monkeypatch.setenv("THEOTUNE_DATA", str(tmp_path))
    folder = tmp_path / "cifar-10-batches-py"
    folder.mkdir()
    random = np.random.default_rng(0)
    for name in PUBLISHED[10].files:
        write_batch(folder / name, random.integers(256, size=(40, 3072), dtype=np.uint8), [*range(10)] * 4)
    return folder


def epoch(workload, seed):
    return list(workload.batches(torch.Generator().manual_seed(seed)))


@pytest.mark.parametrize(
    ("network", "classes", "count"),
    [
        ("vgg11", 10, 9_756_426),
        ("vgg11", 100, 9_802_596),
        ("resnet34", 10, 21_282_122),
        ("resnet34", 100, 21_328_292),
        ("densenet121", 10, 6_956_298),
        ("densenet121", 100, 7_048_548),
    ],
)
def test_parameter_counts_are_those_of_the_papers_models(network, classes, count):
    with torch.device("meta"):
        assert sum(tensor.numel() for tensor in CONVNETS[network](classes).parameters()) == count


def test_vgg_weights_have_the_deviation_of_its_recipe():
    torch.manual_seed(0)
    convolutions = [layer for layer in CONVNETS["vgg11"](10) if isinstance(layer, torch.nn.Conv2d)]
    expected = [math.sqrt(2 / (9 * width)) for width in (64, 128, 256, 256, 512, 512, 512, 512)]
    assert [layer.weight.std().item() for layer in convolutions] == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("classes", [10, 100])
@pytest.mark.parametrize("network", CONVNETS)
def test_each_network_takes_steps_on_real_images_with_falling_loss(network, classes):
    require(PUBLISHED[classes].folder)
    first, second, third = losses_on_one_batch(load(f"cifar{classes}/{network}", batch_size=4), 3, 1e-3)
    assert first > second > third


@pytest.mark.parametrize("classes", [10, 100])
def test_addresses_and_checksums_are_torchvisions(classes):
    theirs, ours = getattr(torchvision.datasets, f"CIFAR{classes}"), PUBLISHED[classes]
    assert list(ours.files.items()) == [tuple(entry) for entry in theirs.train_list + theirs.test_list]
    assert (ours.folder, ours.archive) == (theirs.base_folder, (theirs.filename, theirs.tgz_md5))
    assert f"{ours.address}/{ours.archive[0]}" == theirs.url


def test_every_crop_and_flip_equals_torchvisions():
    choices = torch.cartesian_prod(torch.arange(9), torch.arange(9), torch.arange(2))
    images = torch.randint(256, (len(choices), 3, 32, 32), generator=torch.Generator().manual_seed(0)).byte()
    ours = crop_and_flip(images.permute(0, 2, 3, 1), choices[:, :2], choices[:, 2].bool())
    for image, (top, left, flip), got in zip(images, choices.tolist(), ours, strict=True):
        crop = transforms.crop(transforms.pad(image, [4]), top, left, 32, 32)
        assert torch.equal(got.permute(2, 0, 1), transforms.horizontal_flip(crop) if flip else crop)


def test_each_image_gets_its_own_crop_and_flip(folder):
    marked = np.zeros((40, 3, 32, 32), np.uint8)
    marked[:, :, 10, 8] = 255
    for path in folder.iterdir():
        write_batch(path, marked.reshape(40, -1), [0] * 40)
    (batch,) = epoch(load("cifar10/cnn", batch_size=180), 0)
    _, rows, columns = (batch.inputs[:, 0] > 0).nonzero().T.tolist()
    assert set(rows) == set(range(6, 15))
    assert set(columns) == {*range(4, 13), *range(31 - 12, 31 - 3)}
    assert len(set(zip(rows, columns, strict=True))) > 90  # 180 draws from 162 give 109 on average
    black = -torch.tensor(MEAN) / torch.tensor(DEVIATION)
    torch.testing.assert_close(batch.inputs[:, :, 0, 0], black.expand(180, 3))  # padded, then normalised


def test_the_seed_fixes_an_epoch_and_batches_are_channels_last(folder):
    workload = load("cifar10/cnn", batch_size=60)
    first, again, other = (torch.cat([one.inputs for one in epoch(workload, seed)]) for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert epoch(workload, 0)[0].inputs.is_contiguous(memory_format=torch.channels_last)


def test_held_out_images_are_normalised_and_not_augmented(folder):
    pixels = torch.from_numpy(pickle.loads((folder / "test_batch").read_bytes())["data"]).view(-1, 3, 32, 32)
    (batch,) = load("cifar10/cnn").held_out("test")
    torch.testing.assert_close(batch.inputs, transforms.normalize(pixels / 255, MEAN, DEVIATION))


def test_a_tenth_of_each_class_is_held_out_and_never_trained_on(folder):
    workload = load("cifar10/cnn")
    assert workload.examples == {"train": 180, "validation": 20, "test": 40}
    assert workload.splits["validation"].targets.bincount().tolist() == [2] * 10
    images = torch.cat([split.inputs for split in workload.splits.values()])
    assert len({image.numpy().tobytes() for image in images}) == 240


def test_the_papers_protocol_trains_on_everything_and_validates_on_test(folder):
    workload = load("cifar10/cnn", protocol="paper")
    assert workload.examples == {"train": 200, "validation": 40, "test": 40}
    assert torch.equal(workload.splits["validation"].inputs, workload.splits["test"].inputs)
    assert workload.fingerprint != load("cifar10/cnn").fingerprint


def test_a_subset_is_not_official_and_its_fingerprint_follows_its_content(folder):
    before = load("cifar10/cnn")
    assert not before.official
    entries = pickle.loads((folder / "data_batch_3").read_bytes())
    write_batch(folder / "data_batch_3", entries["data"], entries["labels"], protocol=5)
    assert load("cifar10/vgg11").fingerprint == before.fingerprint
    entries["data"][7, 7] ^= 1
    write_batch(folder / "data_batch_3", entries["data"], entries["labels"])
    assert load("cifar10/cnn").fingerprint != before.fingerprint


def test_the_published_archive_is_unpacked_and_official(folder, monkeypatch):
    def md5(path):
        return hashlib.md5(path.read_bytes()).hexdigest()

    path = folder.parent / "cifar-10-python.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder, folder.name)
    files = {name: md5(folder / name) for name in PUBLISHED[10].files}
    monkeypatch.setitem(PUBLISHED, 10, replace(PUBLISHED[10], files=files, archive=(path.name, md5(path))))
    folder.rename(folder.parent / "elsewhere")
    assert load("cifar10/cnn").official


class Prints:
    def __reduce__(self):
        return print, ("code in a data file ran",)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps({"data": np.zeros((1, 3072), np.uint8), "labels": [0]})[:-20], "not a CIFAR batch"),
        (pickle.dumps(Prints()), "asks for builtins.print"),
        (pickle.dumps({"data": np.zeros((1, 3072), np.uint8), "labels": [10]}), "labels from 0 to 9"),
        (pickle.dumps({"data": np.zeros((2, 3072), np.uint8), "labels": [0]}), "3072 bytes"),
    ],
    ids=["truncated", "code", "label", "shape"],
)
def test_a_bad_file_is_named_with_the_cause(folder, content, cause):
    (folder / "data_batch_2").write_bytes(content)
    with pytest.raises(DataError, match=f"data_batch_2 is damaged.*{cause}"):
        load("cifar10/cnn")


def test_without_data_the_error_names_the_archive_and_the_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("THEOTUNE_DATA", str(tmp_path))
    with pytest.raises(DataError, match=f"cifar-100-python.tar.gz and put it in {tmp_path},"):
        load("cifar100/cnn")
