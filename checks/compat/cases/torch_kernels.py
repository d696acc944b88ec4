"""PyTorch's optimizers, attention, mixed precision, cuDNN and linear algebra."""

import numpy as np
import torch
from models import DEVICE, WIDTH, loss_of, on_host, random_batch, report_tensors, train, transformer
from results import choose, run_steps
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint_sequential


def adamw(**kind: bool) -> None:
    model = transformer()
    train(model, optimizer=torch.optim.AdamW(model.parameters(), lr=1e-4, **kind))


def plain() -> None:
    adamw(foreach=False)


def brief() -> None:
    train(transformer(), steps=4)


def foreach() -> None:
    adamw(foreach=True)


def fused() -> None:
    adamw(fused=True)


def flash() -> None:
    model = transformer()

    def forward() -> Tensor:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION), torch.autocast(DEVICE, torch.bfloat16):
            return model(random_batch())

    train(model, forward)


def checkpointing() -> None:
    model = transformer()
    train(model, lambda: checkpoint_sequential(model, len(model), random_batch(), use_reentrant=False))


def grad_scaler() -> None:
    model = transformer()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    scaler = torch.amp.GradScaler(DEVICE)

    def step() -> np.ndarray:
        with torch.autocast(DEVICE, torch.float16):
            loss = loss_of(model(random_batch()))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return on_host(loss)

    run_steps(step)
    report_tensors(model.parameters())


def cudnn_benchmark() -> None:
    """The algorithms are chosen by timing, so they differ from run to run. On small whole numbers they all agree."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    shape = (32, 64, 64, 64)

    def signs(tensor: Tensor) -> Tensor:
        # Adding turns -0 into 0.
        return tensor.round().clamp(-1, 1) + 0.0

    filters = [signs(torch.randn(64, 64, 3, 3, device=DEVICE)) for _ in range(24)]

    def step() -> np.ndarray:
        activations = [signs(torch.randn(shape, device=DEVICE))]
        for weight in filters:
            activations.append(signs(nn.functional.conv2d(activations[-1], weight, padding=1)))
        gradient = activations.pop() * signs(torch.randn(shape, device=DEVICE))
        for weight in reversed(filters):
            change = nn.grad.conv2d_weight(activations.pop(), weight.shape, gradient, padding=1)
            gradient = signs(nn.grad.conv2d_input(shape, weight, gradient, padding=1))
            weight.copy_(signs(change))
        return on_host(gradient[0])

    run_steps(step, 6)
    report_tensors(filters)


def lstm() -> None:
    with torch.device(DEVICE):
        layers = nn.ModuleList(nn.LSTM(WIDTH, WIDTH) for _ in range(6))

    def forward() -> Tensor:
        x = torch.randn(48, 128, WIDTH, device=DEVICE)
        for layer in layers:
            x, _ = layer(x)
        return x

    train(layers, forward)


def linalg() -> None:
    """The batched routines reach their matrices through tables of pointers."""
    identity = torch.eye(32, device=DEVICE)
    batches = [torch.randn(8192, 32, 32, device=DEVICE) for _ in range(20)]

    def step() -> np.ndarray:
        sums = []
        for batch in batches:
            matrices = batch @ batch.mT / 32 + identity
            solved = torch.linalg.solve(matrices, batch)
            batch.copy_(solved + torch.linalg.inv(matrices) + torch.linalg.cholesky(matrices))
            sums.append(batch.sum())
        return on_host(torch.stack(sums))

    run_steps(step, 4)
    report_tensors(batches)


def experts() -> None:
    """Each product has one kernel build a table of pointers for the next."""
    count, tokens, wide = 8, 4096, 2 * WIDTH
    shapes = [(count, WIDTH, wide), (count, wide, WIDTH)] * 3
    weights = nn.ParameterList(torch.randn(shape, device=DEVICE) / 32 for shape in shapes)
    ends = torch.arange(1, count + 1, device=DEVICE, dtype=torch.int32) * (tokens // count)

    def forward() -> Tensor:
        x = torch.randn(tokens, WIDTH, device=DEVICE, dtype=torch.bfloat16)
        for weight in weights:
            x = nn.functional.gelu(nn.functional.grouped_mm(x, weight.bfloat16(), offs=ends))
        return x

    train(weights, forward)


if __name__ == "__main__":
    choose(plain, brief, foreach, fused, flash, checkpointing, grad_scaler, cudnn_benchmark, lstm, linalg, experts)
