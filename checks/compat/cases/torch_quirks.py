"""Steps in which a launch does not always do the same, or must not be run twice. Remaking must not change them."""

import itertools
from collections.abc import Callable

import numpy as np
import torch
from models import DEVICE, loss_of, on_host, random_batch, report_tensors, train
from remaking import STEPS, WIDE, Apply, perceptron
from results import choose, run_steps
from torch import Tensor, nn


def run(model: nn.Module, update: Callable[[int], Tensor]) -> None:
    """Reports the loss that each update returns, and then all the weights."""
    indexes = itertools.count()

    def step() -> np.ndarray:
        loss = update(next(indexes))
        model.zero_grad()
        return on_host(loss)

    run_steps(step, STEPS)
    report_tensors(model.parameters())


def adamw(model: nn.Module, **kind: bool) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), lr=1e-4, **kind)


def zero_rate() -> None:
    """For 20 steps the optimizer looks as if it only read the weights."""
    model = perceptron()
    optimizer = adamw(model)

    def update(index: int) -> Tensor:
        optimizer.param_groups[0]["lr"] = 0.0 if index < 20 else 1e-4
        loss = loss_of(model(random_batch()))
        loss.backward()
        optimizer.step()
        return loss

    run(model, update)


def skipped_steps() -> None:
    """The fused optimizer is launched for a skipped step too, and then writes nothing."""
    model = perceptron()
    optimizer, scaler = adamw(model, fused=True), torch.amp.GradScaler(DEVICE)
    overflows = {*range(12), 25, 31}

    def update(index: int) -> Tensor:
        with torch.autocast(DEVICE, torch.float16):
            loss = loss_of(model(torch.cat([random_batch(), random_batch()])))
        scaler.scale(loss * (1e30 if index in overflows else 1.0)).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss

    run(model, update)
    taken = int(next(iter(optimizer.state.values()))["step"])
    assert 0 < taken <= STEPS - len(overflows), f"the optimizer took {taken} steps"


def step_in_backward() -> None:
    """Weights change while activations that were made from them are still wanted."""
    model = perceptron()
    optimizers = {weight: torch.optim.AdamW([weight], lr=1e-4) for weight in model.parameters()}

    def step_one(weight: Tensor) -> None:
        optimizers[weight].step()
        weight.grad = None

    for weight in model.parameters():
        weight.register_post_accumulate_grad_hook(step_one)

    def update(_: int) -> Tensor:
        loss = loss_of(model(random_batch()))
        loss.backward()
        return loss

    run(model, update)


def dropout() -> None:
    train(perceptron(lambda: nn.Dropout(0.1)), steps=STEPS)


def batch_norm() -> None:
    model = perceptron(lambda: nn.BatchNorm1d(WIDE))
    train(model, steps=STEPS)
    report_tensors(model.buffers())


def index_add() -> None:
    """Its atomics add in no fixed order, so a second run of the kernel gives other bits."""
    torch.use_deterministic_algorithms(False)

    def scatter(x: Tensor) -> Tensor:
        rows = torch.randint(len(x) // 8, (len(x),), device=DEVICE)
        return torch.zeros_like(x).index_add_(0, rows, x, alpha=1 / 8)

    model = perceptron(lambda: Apply(scatter))
    # AdamW would magnify those differences.
    train(model, optimizer=torch.optim.SGD(model.parameters(), lr=1e-2), steps=STEPS)


def part_filled() -> None:
    """The block is saved whole, with whatever its last rows held before."""

    def fill_part(x: Tensor) -> Tensor:
        rows = len(x) // 2 + int((x[:, 0] > 0).sum()) // 2
        part = torch.empty_like(x)[:rows].copy_(x[:rows])
        return torch.cat([part.sin(), x[rows:]])

    train(perceptron(lambda: Apply(fill_part)), steps=STEPS)


def retain_graph() -> None:
    model = perceptron()
    optimizer = adamw(model)

    def update(_: int) -> Tensor:
        output = model(random_batch())
        first, second = loss_of(output), output.abs().mean()
        first.backward(retain_graph=True)
        second.backward()
        optimizer.step()
        return first + second

    run(model, update)


def caught_exception() -> None:
    """Some steps are given up after the forward pass, and some halfway through the backward pass."""
    model = perceptron()
    optimizer = adamw(model)

    def give_up(*_: object) -> None:
        raise FloatingPointError

    def update(index: int) -> Tensor:
        halfway = model[:3](random_batch())
        loss = loss_of(model[3:](halfway))
        try:
            if index in (22, 34):
                give_up()
            if index in (16, 28):
                halfway.register_hook(give_up)
            loss.backward()
        except FloatingPointError:
            return -loss
        optimizer.step()
        return loss

    run(model, update)


if __name__ == "__main__":
    choose(
        zero_rate,
        skipped_steps,
        step_in_backward,
        dropout,
        batch_norm,
        index_add,
        part_filled,
        retain_graph,
        caught_exception,
    )
