import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._dynamo.utils import counters

from tests.optimizers.problems import equation_8, flat, gradient_at, noise_of, set_gradients, train, weights
from theotune_workers.optimizers.fusion import WORTHWHILE_MODEL, WORTHWHILE_TENSOR
from theotune_workers.optimizers.langevin import SGLD, TUSLA
from theotune_workers.optimizers.theopoula import TheoPouLa

needs_compiler = pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "g++")), reason="no C++ compiler")
pytestmark = pytest.mark.filterwarnings("error:The optimizer's step runs uncompiled")

LARGE = [(WORTHWHILE_MODEL + 3,), (5,), (128, 64, 3, 3), (300, 301)]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    counters.clear()


def checked_step(optimizer, step, tolerance, **setting):
    tensors = optimizer.param_groups[0]["params"]
    theta = flat(tensors)
    gradient = gradient_at(theta, step)
    gradient[:3] = torch.tensor([0, 1e30, -3e38])
    set_gradients(tensors, gradient)
    optimizer.param_groups[0].update(setting)
    optimizer.step()
    theta, xi = theta.double(), noise_of(0, step, len(theta))
    expected = equation_8(theta, gradient.double(), xi, float(theta.norm()), **setting)
    torch.testing.assert_close(flat(tensors).double(), expected, rtol=0, atol=tolerance)
    assert torch.equal(flat(tensor.grad for tensor in tensors), gradient)


@needs_compiler
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-6)])
def test_one_kernel_follows_equation_8_for_every_shape_and_setting(dtype, tolerance):
    optimizer = TheoPouLa([torch.nn.Parameter(tensor) for tensor in weights(LARGE, dtype)], seed=0)
    checked_step(optimizer, 0, tolerance, lr=0.1, eps=0.1, beta=1e4, eta=0.1, weight_decay=5e-4)
    checked_step(optimizer, 1, tolerance, lr=1.0, eps=torch.inf, beta=1e12, eta=0.2, weight_decay=0.1)
    other = TheoPouLa(weights([(1500, 1001)], dtype), seed=0)
    checked_step(other, 0, tolerance, lr=0.03, eps=1.0, beta=1e6, eta=0.1, weight_decay=1e-6)
    assert counters["stats"]["unique_graphs"] == 2  # the step and the noise
    assert not counters["graph_break"]


@needs_compiler
@pytest.mark.parametrize("kind", [SGLD, TUSLA])
def test_the_other_langevin_optimizers_compile_to_their_eager_steps(kind):
    compiled = train(kind(weights(LARGE), beta=torch.inf), range(2))
    assert counters["stats"]["unique_graphs"] == 1
    with torch.compiler.set_stance("force_eager"):
        eager = train(kind(weights(LARGE), beta=torch.inf), range(2))
    torch.testing.assert_close(compiled, eager, rtol=0, atol=1e-12)


@needs_compiler
def test_compiled_noise_is_the_uncompiled_noise():
    uncompiled = noise_of(3, 9, WORTHWHILE_MODEL - 1)
    torch.testing.assert_close(noise_of(3, 9, WORTHWHILE_MODEL + 1)[:-2], uncompiled, rtol=0, atol=2e-6)
    assert counters["stats"]["unique_graphs"] == 1


def test_a_small_model_compiles_nothing():
    train(TheoPouLa(weights([(4 * WORTHWHILE_TENSOR,)])), range(2))
    assert not counters["frames"]


@pytest.mark.parametrize("kind", [TheoPouLa, TUSLA])
def test_a_step_reads_no_value_on_the_host(kind):
    """Meta tensors have no values, so reading one, which would make the host wait for a GPU, raises."""
    tensors = [torch.empty(3, 4, device="meta"), torch.empty(5, device="meta")]
    for tensor in tensors:
        tensor.grad = torch.empty_like(tensor)
    kind(tensors, beta=torch.inf, eta=0.1, weight_decay=0.1).step()
    assert all(tensor._version > 0 for tensor in tensors)


def two_checked_steps():
    optimizer = TheoPouLa(weights(LARGE), seed=0)
    for step in range(2):
        checked_step(optimizer, step, 1e-12, beta=1e4)


def in_another_process(**environment):
    script = "from tests.optimizers.test_fusion import *; two_checked_steps()"
    root = Path(__file__).parents[2]
    run = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, cwd=root, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run.stderr


def test_it_runs_without_a_compiler(tmp_path):
    bare = {"CXX": str(tmp_path / "no-compiler"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    assert "runs uncompiled" in in_another_process(**bare)


@needs_compiler
def test_a_cache_that_a_processor_with_wider_registers_filled_does_no_harm():
    in_another_process()
    assert "runs uncompiled" not in in_another_process(ATEN_CPU_CAPABILITY="avx2")
