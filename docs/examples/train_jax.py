"""python train_jax.py out/digits: trains on what configs/digits.yaml builds."""

import sys

import jax
import jax.numpy as jnp

import shardmill

batches = shardmill.load(sys.argv[1]).shuffle(seed=0).batch(32, drop_remainder=True)


def loss_of(weights: jax.Array, batch: dict[str, jax.Array]) -> jax.Array:
    logits = (batch["sample"] - 4.5) @ weights
    return jnp.mean(jax.nn.softplus(logits) - batch["label"] * logits)


@jax.jit
def step(weights: jax.Array, batch: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
    loss, gradient = jax.value_and_grad(loss_of)(weights, batch)
    return weights - 0.05 * gradient, loss


weights = jnp.zeros(5)
for epoch in range(8):
    total = 0.0
    for batch in batches.prefetch_to_device(jax.devices()[0]):
        weights, loss = step(weights, batch)
        total += loss
    print(f"epoch {epoch}: loss {total / len(batches):.3f}")
