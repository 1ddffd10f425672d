"""A pass over the scores of some shards, on as many threads as it repays."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from dboost.crew import UPDATES_PER_SCORE, Crew
from dboost.protocol import Plan, combine
from dboost.shards.shard import Shard


def over(crew: Crew, shards: Sequence[Shard], plan: Plan, work: Callable[[Shard], Any]) -> Any:
    """The sum of `work` over the shards, which the threads take as they come free."""
    if len(shards) == 1:
        return work(shards[0])
    n_scores = sum(shard.n_rows for shard in shards) * plan.n_outputs
    n_shares = crew.shares_for(n_scores * UPDATES_PER_SCORE, len(shards))
    waiting = iter(shards)
    shares = crew.run(n_shares, lambda _: reduce(combine, map(work, waiting), None))
    return reduce(combine, shares)
