"""Runs tests that ship inside installed packages, and prints the outcome of each."""

import importlib
import importlib.util
import inspect
import itertools
import os
import random
import sys
import time
import traceback
import unittest
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import MagicMock

import numpy as np
from ballast import Ballast
from results import choose

SECONDS = 35
SAMPLES = 8
DEVICE = "cuda"

NUMBA_TESTS = [
    *(f"cudapy.test_{name}" for name in ("array", "atomics", "blackscholes", "gufunc", "laplace", "matmul", "random")),
    *(f"cudapy.test_{name}" for name in ("reduction", "slicing", "sm", "sync", "transpose", "vectorize")),
    *(f"cudadrv.test_{name}" for name in ("cuda_array_slicing", "cuda_ndarray")),
]
OPTAX_TESTS = [
    "losses._regression_test",
    *(f"transforms._{name}_test" for name in ("adding", "clipping", "masking")),
    "tree_utils._tree_math_test",
]


def require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        print(f"missing {package}")
        sys.exit()


def do_without(package: str, *modules: str, **names: object) -> None:
    """The packages' test helpers import tools for comparing text, which are seldom installed and not needed here."""
    if importlib.util.find_spec(package) is None:
        for name in (package, *(f"{package}.{module}" for module in modules)):
            sys.modules[name] = MagicMock(__spec__=None, **names)


def run_tests(tests: dict[str, Callable[[], str]]) -> None:
    """They are shuffled, the same way in every run, so that those which there is time for are of all kinds."""
    end = time.monotonic() + SECONDS
    part, parts = map(int, os.environ.get("TESTS_PART", "1/1").split("/"))
    for name in random.Random(0).sample(sorted(tests), len(tests))[part - 1 :: parts]:
        if time.monotonic() > end:
            return
        try:
            outcome = tests[name]()
        except Exception:
            print(name, traceback.format_exc(limit=-1), file=sys.stderr)
            outcome = "failed"
        print(f"\ntest {outcome} {name}", flush=True)


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


def outcome_of(test: unittest.TestCase) -> str:
    result = unittest.TestSuite([test]).run(unittest.TestResult())
    for _, problem in result.errors + result.failures:
        raise AssertionError(problem[-400:])
    return "skipped" if result.skipped else "passed"


def run_modules(package: str, names: list[str]) -> None:
    tests = {}
    for name in names:
        try:
            module = importlib.import_module(f"{package}.{name}")
        except ImportError as error:
            print(f"leaving out {name}: {error}", file=sys.stderr)
            continue
        # Managed memory is the driver's to page.
        if "managed" not in inspect.getsource(module):
            for index, test in enumerate(flatten(unittest.defaultTestLoader.loadTestsFromModule(module))):
                # An id may go on to show its parameters, addresses and all.
                tests[f"{test.id().split()[0].removeprefix(f'{package}.')}#{index}"] = partial(outcome_of, test)
    with Ballast().sweeping():
        run_tests(tests)


def numba() -> None:
    require("numba_cuda")
    do_without("filecheck", "finput", "matcher", "options", "parser")
    # numba-cuda still asks for this alias, which NumPy 2.5 has dropped.
    np.row_stack = np.vstack
    run_modules("numba.cuda.tests", NUMBA_TESTS)


def optax() -> None:
    require("optax")
    run_modules("optax", OPTAX_TESTS)


def pytorch() -> None:
    """PyTorch ships the inputs of its operators' tests, but not the tests. So an outcome is a checksum of outputs."""
    require("torch")
    do_without("expecttest", TestCase=unittest.TestCase)
    import torch
    from torch.testing._internal.common_methods_invocations import OpInfo, op_db
    from torch.utils._pytree import tree_leaves

    importlib.import_module("models")
    torch.utils.deterministic.fill_uninitialized_memory = True
    ballast = Ballast()

    def bytes_of(output: object) -> bytes:
        if not isinstance(output, torch.Tensor):
            return repr(output).encode()
        return output.detach().cpu().to_dense().to(torch.complex128).numpy(force=True).tobytes()

    def checksum_of(operator: OpInfo) -> str:
        torch.manual_seed(0)
        samples = list(itertools.islice(operator.sample_inputs(DEVICE, torch.float32), SAMPLES))
        ballast.sweep()
        outputs = [operator(sample.input, *sample.args, **sample.kwargs) for sample in samples]
        ballast.sweep()
        return f"passed:{zlib.crc32(b''.join(map(bytes_of, tree_leaves(outputs)))):08x}"

    steady = (op for op in op_db if not getattr(op, "has_nondeterministic_output", False))
    usable = (op for op in steady if op.supports_dtype(torch.float32, DEVICE))
    run_tests({operator.full_name: partial(checksum_of, operator) for operator in usable})


if __name__ == "__main__":
    choose(pytorch, numba, optax)
