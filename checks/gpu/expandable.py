"""Turns on PyTorch's expandable segments in one of the ways that a job can, and then runs a script.

Usage: expandable.py before-import|after-import|library SCRIPT [ARGUMENT...]
"""

import os
import runpy
import sys

SETTING = "expandable_segments:True"


def main() -> None:
    way, sys.argv = sys.argv[1], sys.argv[2:]
    if way == "before-import":
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = SETTING
    import torch

    if way == "after-import":
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = SETTING
    if way == "library":
        torch._C._accelerator_setAllocatorSettings(SETTING)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
