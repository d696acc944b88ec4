"""How a case is started, and how it prints its results."""

import fcntl
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

STEPS = 10


def report(arrays: Iterable[np.ndarray], ms: float = 0) -> None:
    """Prints a checksum of all the bytes, a value to compare where those differ from run to run, and a step's time."""
    checksum, value = 0, 0.0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array), checksum)
        value += float(np.abs(array).sum(dtype=np.float64))
    print(f"result {checksum:08x} {value!r} {ms:.3f}", flush=True)


def run_steps(step: Callable[[], np.ndarray], count: int = STEPS) -> None:
    """Steps take turns with those of other runs, so that they can be timed. The first may be busy compiling."""
    for index in range(count):
        with Path(os.environ.get("TURNS_FILE", os.devnull)).open("w") as turns:
            if index > 0:
                fcntl.flock(turns, fcntl.LOCK_EX)
            start = time.perf_counter()
            output = step()
            ms = 1000 * (time.perf_counter() - start)
        report([output], ms)


def choose(*cases: Callable[[], None]) -> None:
    """Runs the function that the command line names."""
    by_name = {case.__name__: case for case in cases}
    if len(sys.argv) != 2 or sys.argv[1] not in by_name:
        sys.exit(f"usage: {sys.argv[0]} {'|'.join(by_name)}")
    by_name[sys.argv[1]]()
