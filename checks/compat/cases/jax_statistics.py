"""Reads the figures from which a JAX script would choose its batch size."""

import jax
import jax.numpy as jnp
import numpy as np
from results import report


def main() -> None:
    arrays = [jnp.full(2**23, value, jnp.int32) for value in range(24)]
    report(map(np.asarray, arrays))
    figures = jax.devices()[0].memory_stats()
    assert sum(array.nbytes for array in arrays) <= figures["bytes_in_use"] < figures.get("bytes_limit", 0), figures


if __name__ == "__main__":
    main()
