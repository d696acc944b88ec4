"""Memory that is held outside a stream-ordered pool counts neither as its use nor against its limit."""

import cupy as cp
from results import report

MIB = 2**20


def main() -> None:
    outside = [cp.full(8 * MIB, value, cp.int32) for value in range(24)]
    pool = cp.cuda.MemoryAsyncPool()
    pool.set_limit(size=256 * MIB)
    assert pool.used_bytes() == 0, f"the empty pool has {pool.used_bytes() // MIB} MiB in use"
    with cp.cuda.using_allocator(pool.malloc):
        inside = outside[0] + outside[-1]
    report(array.get() for array in (*outside, inside))


if __name__ == "__main__":
    main()
