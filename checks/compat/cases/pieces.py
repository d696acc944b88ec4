"""Plain tensors that exceed a case's budget, for the cases that are about PyTorch's allocator."""

import torch
from models import DEVICE
from torch import Tensor

MIB = 2**20


def filled(size: int, value: int) -> Tensor:
    """`size` is in bytes."""
    return torch.full((size // 4,), value, dtype=torch.int32, device=DEVICE)


def pieces(count: int = 24) -> list[Tensor]:
    return [filled(32 * MIB, value) for value in range(count)]
