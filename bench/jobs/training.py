"""What the PyTorch scripts share: their options, how they start and end, and the loop for those with no trainer."""

import argparse
import contextlib
import functools
import json
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from steps import StepLog, step_parser
from torch.utils.checkpoint import checkpoint

BLOCK_CLASSES = {"Bottleneck", "EncoderBlock", "GPT2Block", "LlamaDecoderLayer", "BertLayer", "MixtralDecoderLayer"}


def model_parser(description: str | None, *, batch: int, steps: int = 20, toy: bool = False) -> argparse.ArgumentParser:
    """For a script whose loop is a library's."""
    parser = step_parser(description, batch=batch, steps=steps, toy=toy)
    parser.add_argument("--deterministic", action="store_true", help="use kernels that give the same bits in every run")
    parser.add_argument("--digest", action="store_true", help="end with a checksum of the model and the optimizer")
    parser.set_defaults(checkpointing=False)
    return parser


def option_parser(
    description: str | None, *, batch: int, steps: int = 20, toy: bool = False
) -> argparse.ArgumentParser:
    """For a script that uses `run_steps`."""
    parser = model_parser(description, batch=batch, steps=steps, toy=toy)
    parser.add_argument("--save-on-cpu", action="store_true", help="keep activations in host memory")
    parser.add_argument("--checkpointing", action="store_true", help="compute every second block's activations again")
    parser.add_argument("--checkpoint", type=Path, help="save the model and the optimizer to this file")
    parser.add_argument("--checkpoint-every", type=int, default=10, metavar="STEPS")
    parser.add_argument("--pause", choices=["between-steps", "mid-step"], help="wait there for a line on stdin")
    return parser


def device_of(options: argparse.Namespace) -> str:
    return "cpu" if options.toy else "cuda"


def use_deterministic_algorithms(options: argparse.Namespace) -> None:
    """Convolutional models do without this, since some of their operators have no such algorithm."""
    if options.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False


def pause() -> None:
    """Lets the GPU finish, says when that was, and waits for a line. The job ends with its input."""
    torch.cuda.synchronize()
    print(json.dumps({"pausedAt": 1000 * time.time()}), flush=True)
    if not sys.stdin.readline():
        sys.exit()


def checkpoint_every_second_block(model: torch.nn.Module) -> None:
    blocks = [module for module in model.modules() if type(module).__name__ in BLOCK_CLASSES]
    if not blocks:
        sys.exit(f"--checkpointing needs a model that is made of one of {', '.join(sorted(BLOCK_CLASSES))}")
    for block in blocks[::2]:
        block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)


def state_of(optimizer: torch.optim.Optimizer | None) -> list[torch.Tensor]:
    states = optimizer.state.values() if optimizer else ()
    return [value for state in states for value in state.values() if torch.is_tensor(value)]


def digest(model: torch.nn.Module, optimizer: torch.optim.Optimizer | None) -> str:
    """A checksum of all the weights, buffers and optimizer state."""
    checksum = 0
    for tensor in (*model.state_dict().values(), *state_of(optimizer)):
        # FSDP2 wraps its tensors. Their class is slow to import.
        local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
        checksum = zlib.crc32(local.cpu().flatten().view(torch.uint8).numpy(), checksum)
    return f"{checksum:08x}"


def conclude(options: argparse.Namespace, model: torch.nn.Module, optimizer: torch.optim.Optimizer | None) -> None:
    """Prints the size of the weights, their gradients and the optimizer's state, and the digest if it was asked for."""
    trained = [weight for weight in model.parameters() if optimizer and weight.requires_grad]
    tensors = (*model.parameters(), *trained, *state_of(optimizer))
    print(json.dumps({"stateBytes": sum(tensor.numel() * tensor.element_size() for tensor in tensors)}), flush=True)
    if options.digest:
        print(json.dumps({"digest": digest(model, optimizer)}), flush=True)


def build(options: argparse.Namespace, make: Callable[[], torch.nn.Module]) -> torch.nn.Module:
    """Seeds the job, and makes its model directly on the GPU."""
    torch.manual_seed(options.seed)
    torch.backends.cudnn.deterministic = options.deterministic
    with torch.device(device_of(options)):
        model = make()
    if options.checkpointing:
        checkpoint_every_second_block(model)
    return model


@contextlib.contextmanager
def forward_pass(options: argparse.Namespace) -> Iterator[None]:
    offload = torch.autograd.graph.save_on_cpu(pin_memory=True) if options.save_on_cpu else contextlib.nullcontext()
    with offload, torch.autocast(device_of(options), dtype=torch.bfloat16):
        yield


def start_log(options: argparse.Namespace) -> StepLog:
    """Waits for the GPU, so that the making of the model does not count as a part of the first step."""
    if options.toy:
        return StepLog(lambda: 0)
    torch.cuda.synchronize()
    return StepLog(torch.cuda.max_memory_reserved)


def run_steps(
    options: argparse.Namespace,
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    step: Callable[[int], float],
) -> None:
    """Runs `step`, which returns its loss."""
    log = start_log(options)
    for index in range(options.steps):
        if options.pause == "between-steps":
            pause()
        log.restart()
        log.report(step(index))
        if options.checkpoint and (index + 1) % options.checkpoint_every == 0:
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, options.checkpoint)
    conclude(options, model, optimizer)


def train(
    options: argparse.Namespace,
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    compute_loss: Callable[[int], torch.Tensor],
) -> None:
    """The plain loop: one batch and one update a step."""

    def step(index: int) -> float:
        with forward_pass(options):
            loss = compute_loss(index)
        if options.pause == "mid-step":
            pause()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    run_steps(options, model, optimizer, step)
