"""Small tests never fill a budget. Writing to more memory than it holds pushes their data off the card all the same."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

BLOCKS, BLOCK_BYTES = 12, ctypes.c_size_t(8 << 20)
NON_BLOCKING = 1
PAUSE_SECONDS = 0.02


class Ballast:
    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.context, self.stream = ctypes.c_void_p(), ctypes.c_void_p()
        self.blocks = [ctypes.c_uint64() for _ in range(BLOCKS)]
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(self.context), 0)
        self.call("cuCtxSetCurrent", self.context)
        self.call("cuStreamCreate", ctypes.byref(self.stream), NON_BLOCKING)
        for block in self.blocks:
            self.call("cuMemAlloc_v2", ctypes.byref(block), BLOCK_BYTES)

    def call(self, name: str, *arguments: object) -> None:
        if error := self.driver[name](*arguments):
            raise RuntimeError(f"{name} failed with CUDA error {error}")

    def sweep(self) -> None:
        self.call("cuCtxSetCurrent", self.context)
        for block in self.blocks:
            self.call("cuMemsetD8Async", block, 0, BLOCK_BYTES, self.stream)
        self.call("cuStreamSynchronize", self.stream)

    @contextlib.contextmanager
    def sweeping(self) -> Iterator[None]:
        """Sweeps again and again, on another thread."""
        done = threading.Event()

        def keep_sweeping() -> None:
            while not done.wait(PAUSE_SECONDS):
                self.sweep()

        with ThreadPoolExecutor() as pool:
            sweeper = pool.submit(keep_sweeping)
            try:
                yield
            finally:
                done.set()
            sweeper.result()
