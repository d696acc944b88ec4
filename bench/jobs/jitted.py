"""Trains a flax transformer with Optax. The whole step is one jitted function."""

import functools

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from steps import StepLog, step_parser

HEAD_WIDTH = 64
OPTIMIZER = optax.adamw(1e-4)


class Transformer(nn.Module):
    layers: int = 12
    width: int = 768
    vocabulary: int = 32000
    length: int = 512

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = nn.Embed(self.vocabulary, self.width)(tokens) + nn.Embed(self.length, self.width)(jnp.arange(self.length))
        mask = nn.make_causal_mask(tokens)
        for _ in range(self.layers):
            x += nn.MultiHeadDotProductAttention(self.width // HEAD_WIDTH)(nn.LayerNorm()(x), mask=mask)
            x += nn.Dense(self.width)(nn.gelu(nn.Dense(4 * self.width)(nn.LayerNorm()(x))))
        return nn.Dense(self.vocabulary)(nn.LayerNorm()(x))


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=(2, 3))
def update(
    model: Transformer, batch: int, weights: optax.Params, state: optax.OptState, key: jax.Array
) -> tuple[optax.Params, optax.OptState, jax.Array]:
    tokens = jax.random.randint(key, (batch, model.length + 1), 0, model.vocabulary)

    def loss_of(weights: optax.Params) -> jax.Array:
        logits = model.apply(weights, tokens[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    loss, gradients = jax.value_and_grad(loss_of)(weights)
    changes, state = OPTIMIZER.update(gradients, state, weights)
    return optax.apply_updates(weights, changes), state, loss


def main() -> None:
    options = step_parser(__doc__, batch=13, toy=True).parse_args()
    # Left to itself, JAX would fall back to the CPU without failing.
    jax.config.update("jax_platforms", "cpu" if options.toy else "cuda,cpu")
    model = Transformer(layers=2, width=HEAD_WIDTH, vocabulary=256, length=32) if options.toy else Transformer()
    key = jax.random.key(options.seed)
    # Jitting this would take minutes to compile.
    weights = model.lazy_init(key, jax.ShapeDtypeStruct((1, model.length), jnp.int32))
    state = jax.block_until_ready(OPTIMIZER.init(weights))
    log = StepLog(lambda: (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0))
    for index in range(options.steps):
        weights, state, loss = update(model, options.batch, weights, state, jax.random.fold_in(key, index))
        log.report(float(loss))


if __name__ == "__main__":
    main()
