"""Growing a forest from summed histograms, one round of requests for each level."""

import math
from collections.abc import Mapping

import numpy as np

from dboost.arrays import Array, Integers
from dboost.boosting.categories import category_rules
from dboost.boosting.columns import ColumnChooser
from dboost.boosting.forest import Forest, TreeMaker
from dboost.boosting.targets import Targets
from dboost.budget import Budget
from dboost.crew import Crew
from dboost.errors import InputError
from dboost.kernels import gains
from dboost.kernels.forest import (
    assign_slots,
    choose_best_first,
    describe_roots,
    fill_reply,
    list_splittable,
    split_nodes,
)
from dboost.kernels.hashing import salt
from dboost.kernels.histograms import BUILT, JOB_SIZE, SIBLING, TREE
from dboost.kernels.search import new_workspace, search_nodes
from dboost.options import MAX_LEAVES
from dboost.protocol import Histograms, Plan, Planting, Rows
from dboost.settings import Settings

# A reply of this size is still in the cache when it is searched. Each further request costs a
# pass over the rows' states, so replies grow beyond it only on data that is far larger.
_CACHED_REPLY = 12 << 20
_UPDATES_PER_BIN = 3  # what searching a bin costs, in histogram updates
_ALL_NODES = np.empty(0, np.bool_)


class Grower:
    def __init__(self, rows: Rows, plan: Plan, crew: Crew) -> None:
        self._rows, self._plan, self._crew = rows, plan, crew
        self._columns = ColumnChooser(plan)
        self.trees = TreeMaker(plan.binning)
        # Goes to the hosts with the next request, so that they can restore the whole history.
        self.finished_record: Mapping[str, float | int] | None = None

        capacity, n_bins = plan.capacity, plan.binning.n_bins
        budget = Budget(capacity.memory_limit, capacity.n_threads)
        shape = *plan.cell_shape, int(n_bins.sum())
        node_bytes = 8 * math.prod(shape)
        reply = min(max(_CACHED_REPLY, 16 * plan.n_rows // capacity.n_hosts), budget.reply)
        self._reply_planes = reply // (8 * shape[2])
        n_slots = min(budget.kept_histograms // node_bytes, _most_open_nodes(plan))
        # Only the pages of slots that get used become resident.
        self._kept = np.empty((n_slots, *shape), np.int64)
        self._taken = np.empty(n_slots, np.bool_)
        self._workspaces = [
            new_workspace(*plan.cell_shape, int(n_bins.max())) for _ in range(crew.n_threads)
        ]

    def grow(self, targets: Targets, settings: Settings, n_folds: int = 1) -> Forest:
        """A tree for each output, and that for each fold, under the size limits of `settings`."""
        plan = self._plan
        forest = Forest(n_folds * plan.n_trees, plan, targets.scales)
        rules = self._rules(targets, settings)
        features, columns = self._columns.for_stage(targets.stage)
        planting: Planting | None = Planting(
            targets.stage, n_folds, targets.scales, targets.sampling_threshold, self.finished_record
        )
        self.finished_record = None
        jobs = np.zeros((forest.n_trees, JOB_SIZE), np.int64)
        jobs[:, BUILT], jobs[:, SIBLING], jobs[:, TREE] = range(len(jobs)), -1, range(len(jobs))
        n_searched = 0
        while len(jobs):
            routing, nodes, moves = forest.routing(), forest.nodes, n_searched > 0
            while len(jobs):
                n_jobs, n_planes = fill_reply(jobs, plan.n_planes, self._reply_planes)
                batch, jobs = jobs[:n_jobs], jobs[n_jobs:]
                request = Histograms(planting, routing, moves, batch, n_planes, features)
                built, planting, moves = self._rows.ask(request), None, False
                built = built if built.flags.carray else built.copy()
                if n_searched == 0:
                    describe_roots(batch, built, columns["start"][1], rules, nodes, forest.sums)
                assign_slots(batch, n_searched, settings.max_depth, nodes, self._taken)
                allowed = self._columns.allowed(targets.stage, features, batch, nodes)
                self._search(batch, built, columns, allowed, rules, forest)
            n_searched = len(nodes)
            jobs = self._split(forest, settings, rules)
        if settings.max_leaf_nodes is None:
            forest.is_split = forest.nodes["left"] > 0
        else:
            forest.is_split = choose_best_first(
                forest.nodes, forest.n_trees, settings.max_leaf_nodes - 1
            ) & (forest.nodes["left"] > 0)
        return forest

    def _split(self, forest: Forest, settings: Settings, rules: Array) -> Integers:
        """Make this round's splits, and list the histograms that their children need.

        Best-first growth makes, all at once, every split that it would make if the children yet
        unseen had nothing to gain. Those that better ones push out later are pruned at the end.
        """
        nodes = forest.nodes
        chosen, n_nodes = _ALL_NODES, len(nodes)
        parents = np.empty(n_nodes, np.int64)
        if settings.max_leaf_nodes is not None:
            chosen = choose_best_first(nodes, forest.n_trees, settings.max_leaf_nodes - 1)
        parents = parents[: list_splittable(nodes, chosen, parents)]
        if settings.max_leaf_nodes is not None and forest.n_trees > 1:
            parents = parents[nodes["tree"][parents].argsort(kind="stable")]
        if settings.max_leaf_nodes is None and n_nodes > 2 * MAX_LEAVES * forest.n_trees:
            raise InputError(
                f"A tree has passed {MAX_LEAVES:,} leaves. "
                "Lower max_depth, raise min_samples_leaf, or set max_leaf_nodes."
            )
        forest.extend(2 * len(parents))
        jobs = np.zeros((2 * len(parents), JOB_SIZE), np.int64)
        n_jobs = split_nodes(
            parents, n_nodes, rules, forest.nodes, forest.sums, forest.left_sums, jobs
        )
        return jobs[:n_jobs]

    def _search(
        self,
        jobs: Integers,
        built: Integers,
        columns: Array,
        allowed: Array,
        rules: Array,
        forest: Forest,
    ) -> None:
        n_bins, fields = 2 * len(jobs) * built.shape[1], self._plan.packing.fields
        n_shares = self._crew.shares_for(_UPDATES_PER_BIN * n_bins, len(jobs))

        def search(share: int) -> None:
            search_nodes(
                jobs, share, n_shares, built, fields, self._kept, columns, allowed, rules,
                forest.nodes, forest.sums, forest.left_sums, forest.sides, self._workspaces[share],
            )  # fmt: skip

        self._crew.run(n_shares, search)

    def _rules(self, targets: Targets, settings: Settings) -> Array:
        criterion = gains.NEWTON
        if self._plan.votes:
            criterion = gains.GINI if settings.criterion == "gini" else gains.LEAST_ERROR
        categories = category_rules(self._plan, targets)
        sizes = settings.max_depth, settings.min_samples_leaf, settings.min_samples_split
        least = settings.min_child_weight, settings.min_split_gain
        penalties = settings.reg_lambda, settings.reg_alpha
        units = 1 / targets.scales[0], 1 / targets.scales[1]
        noise = settings.split_noise * math.sqrt(targets.spread)
        seed = salt(settings.random_state, "split noise", targets.stage) if noise else 0
        rules = criterion, *sizes, *least, *penalties, *units, *categories, noise, seed
        return np.array([rules], gains.RULES)


def _most_open_nodes(plan: Plan) -> int:
    settings = plan.settings
    depths = (settings.stage_search or {}).get("max_depth", [settings.max_depth])
    per_tree = min(1 << (max(depths) - 1), 2 * (settings.max_leaf_nodes or MAX_LEAVES), plan.n_rows)
    return per_tree * plan.n_trees * (settings.stage_folds if settings.stage_search else 1)
