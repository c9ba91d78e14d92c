"""The counter-based generator behind all compiled draws."""

import jax.numpy as jnp
import numpy as np

from bayesbandit.numerics.arrays import Array

ROUNDS = 13
"""Random123 lists no statistical flaw in Threefry-2x32 from 13 rounds on."""

# These three are part of the published definition.
ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
KEY_PARITY = np.uint32(0x1BD11BDA)
ROUNDS_PER_KEY = 4


def threefry(
    key: tuple[Array, Array], counter: tuple[Array, Array], rounds: int = ROUNDS
) -> tuple[Array, Array]:
    """Turn a key and a counter into two random words. All are uint32, and they broadcast.

    This is Threefry-2x32 (Salmon, Moraes, Dror and Shaw, 2011). JAX has it too, but with a fixed
    number of rounds, and on a CPU as a loop that cannot fuse with the code that uses the bits.
    """
    keys = (*key, key[0] ^ key[1] ^ KEY_PARITY)
    x, y = jnp.add(counter[0], keys[0]), jnp.add(counter[1], keys[1])
    for i in range(rounds):
        bits = ROTATIONS[i % len(ROTATIONS)]
        x = x + y
        y = (y << bits | y >> 32 - bits) ^ x
        injection, rest = divmod(i + 1, ROUNDS_PER_KEY)
        if rest == 0:
            x, y = x + keys[injection % 3], y + (keys[(injection + 1) % 3] + np.uint32(injection))
    return x, y
