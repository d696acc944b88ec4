"""What the training scripts share: their options, and a loop that prints a JSON line for each step."""

import argparse
import contextlib
import functools
import json
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch.utils.checkpoint import checkpoint

BLOCK_CLASSES = {"Bottleneck", "EncoderBlock", "GPT2Block", "LlamaDecoderLayer", "BertLayer", "MixtralDecoderLayer"}


def option_parser(description: str | None, *, batch: int, steps: int = 20) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--batch", type=int, default=batch)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--deterministic", action="store_true", help="use kernels that give the same bits in every run")
    parser.add_argument("--save-on-cpu", action="store_true", help="keep activations in host memory")
    parser.add_argument("--checkpointing", action="store_true", help="compute every second block's activations again")
    parser.add_argument("--checkpoint", type=Path, help="save the model and the optimizer to this file")
    parser.add_argument("--checkpoint-every", type=int, default=10, metavar="STEPS")
    parser.add_argument("--digest", action="store_true", help="end with a checksum of the model and the optimizer")
    parser.add_argument("--pause", choices=["between-steps", "mid-step"], help="wait there for a line on stdin")
    return parser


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


def digest(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> str:
    """A checksum of all the weights, buffers and optimizer state."""
    states = (value for state in optimizer.state.values() for value in state.values() if torch.is_tensor(value))
    checksum = 0
    for tensor in (*model.state_dict().values(), *states):
        checksum = zlib.crc32(tensor.cpu().flatten().view(torch.uint8).numpy(), checksum)
    return f"{checksum:08x}"


def build(options: argparse.Namespace, make: Callable[[], torch.nn.Module]) -> torch.nn.Module:
    """Seeds the job, and makes its model directly on the GPU."""
    torch.manual_seed(options.seed)
    torch.backends.cudnn.deterministic = options.deterministic
    with torch.device("cuda"):
        model = make()
    if options.checkpointing:
        checkpoint_every_second_block(model)
    return model


@contextlib.contextmanager
def forward_pass(options: argparse.Namespace) -> Iterator[None]:
    offload = torch.autograd.graph.save_on_cpu(pin_memory=True) if options.save_on_cpu else contextlib.nullcontext()
    with offload, torch.autocast("cuda", dtype=torch.bfloat16):
        yield


def run_steps(
    options: argparse.Namespace,
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    step: Callable[[int], float],
) -> None:
    """Runs `step`, which returns its loss and so has waited for the GPU. The loss is printed exactly, in hex."""
    torch.cuda.synchronize()
    for index in range(options.steps):
        if options.pause == "between-steps":
            pause()
        start = time.perf_counter()
        loss = step(index)
        ms = 1000 * (time.perf_counter() - start)
        held = torch.cuda.max_memory_reserved()
        print(json.dumps({"step": index, "loss": loss.hex(), "ms": round(ms, 3), "heldBytes": held}), flush=True)
        if options.checkpoint and (index + 1) % options.checkpoint_every == 0:
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, options.checkpoint)
    if options.digest:
        print(json.dumps({"digest": digest(model, optimizer)}), flush=True)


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
