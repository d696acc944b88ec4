"""Trains a stack of dense layers with JAX and Optax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from results import report, run_steps

WIDTH, LAYERS = 2048, 12
OPTIMIZER = optax.adam(1e-4)

Weights = list[jax.Array]


def loss_of(weights: Weights, x: jax.Array) -> jax.Array:
    for layer in weights:
        x = jnp.tanh(x @ layer)
    return jnp.mean((x - 0.5) ** 2)


@jax.jit
def update(weights: Weights, state: optax.OptState, batch: jax.Array) -> tuple[Weights, optax.OptState, jax.Array]:
    loss, gradients = jax.value_and_grad(loss_of)(weights, batch)
    changes, state = OPTIMIZER.update(gradients, state)
    return optax.apply_updates(weights, changes), state, loss


def main() -> None:
    random = np.random.default_rng(0)
    weights = [jnp.asarray(random.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5) for _ in range(LAYERS)]
    state = OPTIMIZER.init(weights)

    def step() -> np.ndarray:
        nonlocal weights, state
        weights, state, loss = update(weights, state, jnp.asarray(random.standard_normal((256, WIDTH), np.float32)))
        return np.asarray(loss)

    run_steps(step)
    report(map(np.asarray, weights))


if __name__ == "__main__":
    main()
