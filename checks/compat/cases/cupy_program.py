"""Mixes a ring of fields with CuPy's FFT, matrix product and own kernels."""

import cupy as cp
import numpy as np
from results import report, run_steps

SIDE = 2048

blend = cp.ElementwiseKernel("float32 a, float32 b", "float32 c", "c = tanhf(a + 0.01f * b)", "blend")


def main() -> None:
    random = cp.random.RandomState(0)
    fields = [random.standard_normal((SIDE, SIDE), dtype=cp.float32) for _ in range(48)]

    def step() -> np.ndarray:
        for index, field in enumerate(fields):
            fields[index] = blend(cp.fft.irfft2(cp.fft.rfft2(field)), field @ fields[index - 1])
        return fields[-1].get()

    run_steps(step, 6)
    report(field.get() for field in fields)


if __name__ == "__main__":
    main()
