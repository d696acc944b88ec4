"""What the PyTorch cases share. Importing it seeds the job, and asks for kernels that always give the same bits."""

import os
from collections.abc import Callable, Iterable

import numpy as np
import torch
from results import STEPS, report, run_steps
from torch import Tensor, nn

DEVICE = "cuda"
BATCH, LENGTH, WIDTH, HEADS = 8, 512, 768, 12

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
torch.utils.deterministic.fill_uninitialized_memory = False


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.project = nn.Linear(WIDTH, WIDTH)
        self.mix = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.attend(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.mix(x)


def transformer() -> nn.Sequential:
    """With its gradients and AdamW's state it takes 540 MiB, before any activation."""
    with torch.device(DEVICE):
        return nn.Sequential(*(Block() for _ in range(5)))


def random_batch() -> Tensor:
    return torch.randn(BATCH, LENGTH, WIDTH, device=DEVICE)


def loss_of(output: Tensor) -> Tensor:
    return (output.float() - 1).square().mean()


def on_host(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def report_tensors(tensors: Iterable[Tensor]) -> None:
    report(map(on_host, tensors))


def train(
    model: nn.Module,
    forward: Callable[[], Tensor] | None = None,
    optimizer: torch.optim.Optimizer | None = None,
    steps: int = STEPS,
) -> None:
    """Reports each loss, and then all the weights."""
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> np.ndarray:
        loss = loss_of(forward() if forward else model(random_batch()))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return on_host(loss)

    run_steps(step, steps)
    report_tensors(model.parameters())
