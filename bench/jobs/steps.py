"""What the jobs of every framework share: their basic options, and the JSON line that they print for each step."""

import argparse
import json
import time
from collections.abc import Callable


def step_parser(description: str | None, *, batch: int, steps: int = 20, toy: bool = False) -> argparse.ArgumentParser:
    """`toy` says that the script has a toy size."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--batch", type=int, default=batch)
    parser.add_argument("--seed", type=int, default=0)
    parser.set_defaults(toy=False)
    if toy:
        parser.add_argument("--toy", action="store_true", help="run a very small model on the CPU, to try the script")
    return parser


class StepLog:
    """A step lasts from the previous line or `restart()`, so that what a trainer does between steps counts too."""

    def __init__(self, held_bytes: Callable[[], int]) -> None:
        self.held_bytes = held_bytes
        self.count = 0
        self.restart()

    def restart(self) -> None:
        self.start = time.perf_counter()

    def report(self, loss: float) -> None:
        """Whoever has the loss has waited for the GPU. It is printed exactly, in hex."""
        ms = 1000 * (time.perf_counter() - self.start)
        line = {"step": self.count, "loss": loss.hex(), "ms": round(ms, 3), "heldBytes": self.held_bytes()}
        print(json.dumps(line), flush=True)
        self.count += 1
        self.restart()
