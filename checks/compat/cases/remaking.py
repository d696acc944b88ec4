"""What the cases about remaking share: a model that is mostly activations, and steps enough for a plan to drop them."""

from collections.abc import Callable

import torch
from models import DEVICE, WIDTH
from torch import Tensor, nn

STEPS = 40
WIDE = 4 * WIDTH


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x.flatten(0, 1)).view_as(x)


class Apply(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.forward = function


def perceptron(middle: Callable[[], nn.Module] = nn.Identity) -> nn.Sequential:
    """In each block, the output of `middle` is saved for the backward pass, and so is worth dropping."""

    def block() -> nn.Module:
        return Residual(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDE), nn.GELU(), middle(), nn.Linear(WIDE, WIDTH))

    with torch.device(DEVICE):
        return nn.Sequential(*(block() for _ in range(5)))
