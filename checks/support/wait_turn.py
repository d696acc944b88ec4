"""Runs a script in two parts: its imports now, and the rest once a line arrives on stdin.

Importing PyTorch takes longer than most checks, so many jobs import at once and then take turns on the GPU.
"""

import importlib
import runpy
import sys
from pathlib import Path


def main() -> None:
    sys.argv.pop(0)
    script = sys.argv[0]
    sys.path.insert(0, str(Path(script).parent))
    runpy.run_path(script)
    # PyTorch's optimizers import this at their first use.
    if "torch" in sys.modules:
        importlib.import_module("torch._dynamo")
    print("ready", flush=True)
    if sys.stdin.readline():
        runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
