"""A cheap kernel in the forward pass counts its launches. Its output is worth dropping, but a rerun would count too."""

from collections.abc import Callable

import cupy as cp
import numpy as np
import torch
from models import train
from remaking import STEPS, Apply, perceptron
from results import choose
from torch import Tensor

THREADS = 256
SOURCE = """
extern "C" __global__ void halve(float* target, const float* source %s) {
  const size_t at = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
  target[at] = source[at] / 2;
  if (at == 0) ++*launches;
}
"""


def train_counting(module: cp.RawModule, extras: list[Tensor], read_count: Callable[[], int]) -> None:
    kernel = module.get_function("halve")

    class Halve(torch.autograd.Function):
        @staticmethod
        def forward(_context: object, source: Tensor) -> Tensor:
            target = torch.empty_like(source)
            addresses = tuple(np.uint64(tensor.data_ptr()) for tensor in (target, source, *extras))
            kernel((source.numel() // THREADS,), (THREADS,), addresses)
            return target

        @staticmethod
        def backward(_context: object, gradient: Tensor) -> Tensor:
            return gradient / 2

    model = perceptron(lambda: Apply(Halve.apply))
    train(model, steps=STEPS)
    torch.cuda.synchronize()
    assert read_count() == STEPS * len(model), f"the kernel ran {read_count()} times, not {STEPS * len(model)}"


def in_variable() -> None:
    module = cp.RawModule(code='extern "C" { __device__ int launches[1]; }' + SOURCE % "")
    train_counting(module, [], lambda: int(cp.ndarray((), cp.int32, module.get_global("launches"))))


def in_pinned_memory() -> None:
    launches = torch.zeros(1, dtype=torch.int32).pin_memory()
    train_counting(cp.RawModule(code=SOURCE % ", int* launches"), [launches], launches.item)


if __name__ == "__main__":
    choose(in_variable, in_pinned_memory)
