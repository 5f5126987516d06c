"""Random words, uniforms and normals from Threefry-2x32, the generator behind `jax.random`.

JAX runs the rounds as a loop on a CPU, which cannot fuse with the arithmetic that follows. Here they
are written out (Salmon et al. 2011, 20 rounds). The draws of a key use counters (1, i), apart from the
counters (0, i) that `split` and `fold_in` use.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vsrl_jax.xla.fusion import unfused
from vsrl_jax.xla.lanes import batch_last, with_trailing_axes

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


@functools.partial(jax.jit, static_argnums=2)
def _four_rounds(x: Array, y: Array, rotations: tuple[int, ...]) -> tuple[Array, Array]:
    # Jitted, and lax rather than operators, to trace sooner: a run traces this for some twenty shapes.
    for shift in rotations:
        x = lax.add(x, y)
        left = lax.shift_left(y, np.uint32(shift))
        right = lax.shift_right_logical(y, np.uint32(32 - shift))
        y = lax.bitwise_xor(x, lax.bitwise_or(left, right))
    return x, y


@jax.jit
def threefry(key0: Array, key1: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Encrypts the counter (`x`, `y`) under the key (`key0`, `key1`); all four are uint32 and broadcast together."""
    rank = max(word.ndim for word in (key0, key1, x, y))  # a key has only the lanes, and a counter a shape before them
    key0, key1, x, y = (lax.broadcast_to_rank(word, rank) for word in (key0, key1, x, y))
    keys = (key0, key1, lax.bitwise_xor(lax.bitwise_xor(key0, key1), np.uint32(_PARITY)))
    x, y = jnp.broadcast_arrays(lax.add(x, key0), lax.add(y, key1))
    for block in range(1, 6):
        x, y = _four_rounds(x, y, _ROTATIONS[(block - 1) % 2])
        x = lax.add(x, keys[block % 3])
        y = lax.add(y, lax.add(keys[(block + 1) % 3], np.uint32(block)))
    return x, y


def key_words(key: Array) -> Array:
    """The two uint32 words of `key`, typed or raw. A key of another generator seeds two."""
    # JAX would read a raw key as one of the default generator, which the user may have changed.
    is_typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    words = jax.random.key_data(key) if is_typed or key.dtype != jnp.uint32 else jnp.asarray(key)
    if words.ndim != 1:
        raise ValueError(f"expected one key, got keys of shape {words.shape[:-1]}; use jax.vmap for a batch")
    return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


def counters(shape: tuple[int, ...], lanes: int) -> Array:
    """Numbers the elements of an array of `shape` in row-major order, and appends `lanes` axes of length 1."""
    if math.prod(shape) >= 2**32:
        raise ValueError(f"one key gives fewer than 2^32 draws, and shape {shape} needs more")
    return with_trailing_axes(lax.iota(jnp.uint32, math.prod(shape)).reshape(shape), lanes)


def random_words(words: Array, shape: tuple[int, ...], row: Array | None = None) -> tuple[Array, Array]:
    """Two uint32 arrays `[*shape, *lanes]` from a key's `words` `[2, *lanes]`, or one `row` of a stack of such."""
    places = counters(shape, words.ndim - 1)
    if row is not None:
        places += row.astype(jnp.uint32) * np.uint32(math.prod(shape))
    # Without `unfused`, a run compiles a few kernels fewer, but PSRL at horizon 80 is 6% slower.
    return threefry(*unfused(words), jnp.uint32(1), places)


def _scaled(steps: Array) -> Array:
    return lax.mul(steps.astype(float), 2.0**-24)


def to_uniform(word: Array) -> Array:
    """A random `word` as a uniform on [0, 1), in steps of 2^-24."""
    return _scaled(lax.shift_right_logical(word, np.uint32(8)).astype(jnp.int32))


def to_normal(word: Array) -> Array:
    """A random `word` as a standard normal: the midpoint of one of 2^24 equally likely bins, within 5.42 of 0."""
    signed = lax.shift_right_arithmetic(lax.bitcast_convert_type(word, jnp.int32), np.int32(7))
    return lax.mul(math.sqrt(2), lax.erf_inv(_scaled(lax.bitwise_or(signed, np.int32(1)))))


@jax.jit
def _derive(key: Array, index: Array) -> Array:
    rank = index.ndim

    def kernel(words: Array, index: Array) -> Array:
        x, y = (jnp.expand_dims(word, rank) for word in threefry(*words, jnp.uint32(0), index))
        is_first = jnp.expand_dims(with_trailing_axes(np.arange(2) == 0, words.ndim - 1), range(rank))
        return unfused(jnp.where(is_first, x, y))

    return jax.random.wrap_key_data(batch_last(kernel)(key_words(key), index), impl="threefry2x32")


def fold_in(key: Array, index: int | Array) -> Array:
    """`jax.random.fold_in(key, index)`, without its loop."""
    return _derive(key, jnp.asarray(index, jnp.uint32))


def split(key: Array, count: int = 2) -> Array:
    """`jax.random.split(key, count)`, without its loop."""
    return _derive(key, jnp.arange(count, dtype=jnp.uint32))


def sample_uniform(key: Array, shape: tuple[int, ...] = ()) -> Array:
    """Uniform draws on [0, 1) from `key`, as an array of `shape`."""
    return batch_last(lambda words: unfused(to_uniform(random_words(words, shape)[0])))(key_words(key))


def sample_normal(key: Array, shape: tuple[int, ...] = ()) -> Array:
    """Standard normal draws from `key`, as an array of `shape`."""
    flat = (math.prod(shape),)  # so that even one seed fills the vectors
    return batch_last(lambda words: unfused(to_normal(random_words(words, flat)[0])))(key_words(key)).reshape(shape)
