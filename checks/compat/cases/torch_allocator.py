"""Features of PyTorch that depend on which allocator it has."""

import subprocess
import tempfile
from pathlib import Path

import torch
from models import report_tensors
from pieces import MIB, pieces
from results import choose
from torch.profiler import ProfilerActivity, profile

PLUG = """
#include <stddef.h>
extern int cudaMalloc(void** address, size_t bytes);
extern int cudaFree(void* address);
void* allocate(size_t bytes, int device, void* stream) { void* made; return cudaMalloc(&made, bytes) ? NULL : made; }
void release(void* address, size_t bytes, int device, void* stream) { cudaFree(address); }
"""


def pluggable() -> None:
    # The plug must use the runtime that PyTorch has loaded.
    runtime = next(word for word in Path("/proc/self/maps").read_text().split() if "libcudart.so" in word)
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/plug.so"
        command = ["cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-", "-x", "none", runtime]
        subprocess.run(command, input=PLUG, text=True, check=True)
        allocator = torch.cuda.memory.CUDAPluggableAllocator(library, "allocate", "release")
    torch.cuda.memory.change_current_allocator(allocator)
    report_tensors(piece + 1 for piece in pieces())


def borrowed() -> None:
    import cupy as cp

    batches = [*pieces(), torch.from_dlpack(cp.ones(4 * MIB, cp.int32))]
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for batch in batches:
            batch.record_stream(side)
        report_tensors(batch.sum() for batch in batches)


def profiled() -> None:
    held, rounds = pieces(), 4
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], profile_memory=True) as profiler:
        for _ in range(rounds):
            held = [piece + 1 for piece in held]
        torch.cuda.synchronize()
    report_tensors(held)
    events = profiler.key_averages()
    kernels = sum(event.count for event in events if "elementwise" in event.key)
    allocated = sum(event.device_memory_usage for event in events if event.key == "aten::add")
    assert kernels == rounds * len(held), f"the profile has {kernels} kernels"
    assert allocated == kernels * held[0].nbytes, f"the profile has {allocated // MIB} MiB allocated"


if __name__ == "__main__":
    choose(pluggable, borrowed, profiled)
