"""Triton kernels that reach their tensors by pointers, and by tensor descriptors made on the host and on the GPU."""

# Triton takes a parameter's annotation for its type on the GPU.
# ruff: noqa: ANN001

from collections.abc import Callable

import numpy as np
import torch
import triton
import triton.language as tl
from results import choose, report, run_steps
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

SIDE, TILE = 4096, 64
GRID = (SIDE // TILE, SIDE // TILE)


@triton.jit
def blend_pointers(source, target, side: tl.constexpr, tile: tl.constexpr) -> None:
    rows = tl.program_id(0) * tile + tl.arange(0, tile)
    columns = tl.program_id(1) * tile + tl.arange(0, tile)
    at = rows[:, None] * side + columns[None, :]
    tl.store(target + at, 0.5 * tl.load(source + at) + 0.75 * tl.load(target + at))


@triton.jit
def blend_descriptors(source, target, tile: tl.constexpr) -> None:
    row = tl.program_id(0) * tile
    column = tl.program_id(1) * tile
    target.store([row, column], 0.5 * source.load([row, column]) + 0.75 * target.load([row, column]))


@triton.jit
def describe_and_blend(source, target, side, tile: tl.constexpr) -> None:
    first = tl.make_tensor_descriptor(source, shape=[side, side], strides=[side, 1], block_shape=[tile, tile])
    second = tl.make_tensor_descriptor(target, shape=[side, side], strides=[side, 1], block_shape=[tile, tile])
    blend_descriptors(first, second, tile)


def run(blend: Callable[[Tensor, Tensor], object]) -> None:
    torch.manual_seed(0)
    tensors = [torch.randn(SIDE, SIDE, device="cuda") for _ in range(12)]

    def step() -> np.ndarray:
        for index, tensor in enumerate(tensors):
            blend(tensors[index - 1], tensor)
        return tensors[-1].sum().cpu().numpy()

    run_steps(step)
    report(tensor.cpu().numpy() for tensor in tensors)


def pointers() -> None:
    run(lambda source, target: blend_pointers[GRID](source, target, SIDE, TILE))


def host_descriptors() -> None:
    run(lambda *pair: blend_descriptors[GRID](*(TensorDescriptor.from_tensor(one, [TILE, TILE]) for one in pair), TILE))


def device_descriptors() -> None:
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    run(lambda source, target: describe_and_blend[GRID](source, target, SIDE, TILE))


if __name__ == "__main__":
    choose(pointers, host_descriptors, device_descriptors)
