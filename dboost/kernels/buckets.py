"""Pooling of sorted entries into the buckets of a sketch."""

from dboost.arrays import Floats, Integers
from dboost.kernels.jit import kernel, unsigned


@kernel
def pool_buckets(
    keys: Integers,
    order: Integers,
    entries: tuple[Integers, Floats, Floats],
    pooled: tuple[Integers, Integers, Floats, Floats],
) -> None:
    """Pool the (weight, lowest, highest) entries that share a key.

    `keys` are sorted, and `order` gives the entry of each. `pooled` receives the buckets' keys
    and totals, and must start with weights of 0, lowest values of inf and highest of -inf.
    """
    weights, lowest, highest = entries
    pooled_keys, pooled_weights, pooled_lowest, pooled_highest = pooled
    n_buckets, previous = 0, -1
    for place in range(len(keys)):
        n_buckets += keys[place] != previous
        previous = keys[place]
        bucket, entry = unsigned(n_buckets - 1), unsigned(order[place])
        pooled_keys[bucket] = previous
        pooled_weights[bucket] += weights[entry]
        pooled_lowest[bucket] = min(pooled_lowest[bucket], lowest[entry])
        pooled_highest[bucket] = max(pooled_highest[bucket], highest[entry])
