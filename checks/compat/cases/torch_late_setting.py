"""Gives PyTorch's allocator the setting on the command line, after the import and before the first use of the GPU."""

import os
import sys

from models import report_tensors
from pieces import pieces

if __name__ == "__main__":
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = sys.argv[1]
    report_tensors(pieces())
