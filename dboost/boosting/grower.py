"""Growing a forest from summed histograms, one round of requests for each level."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from dboost.arrays import Array, Integers, aligned_zeros
from dboost.boosting.categories import category_rules
from dboost.boosting.columns import Band, ColumnChooser
from dboost.boosting.forest import Forest, TreeMaker
from dboost.boosting.targets import Targets
from dboost.budget import Budget
from dboost.crew import Crew
from dboost.errors import InputError
from dboost.kernels import gains
from dboost.kernels.forest import choose_best_first, describe_roots, fill_reply
from dboost.kernels.hashing import salt
from dboost.kernels.histograms import N_BINS
from dboost.kernels.listing import root_job
from dboost.kernels.search import new_workspace, search_nodes
from dboost.kernels.sparse import SECTION
from dboost.options import MAX_LEAVES
from dboost.protocol import Histograms, Plan, Planting, Rows
from dboost.settings import Settings

# A reply of this size is still in the cache when it is searched. Each further request costs a
# pass over the rows' states, so replies grow beyond it only on data that is far larger.
_CACHED_REPLY = 24 << 20
_UPDATES_PER_BIN = 2  # what searching a bin costs, in histogram updates
_LEAST_TREE_ROOM = 128  # nodes
_ALL_NODES = np.empty(0, np.int64)


class Grower:
    def __init__(self, rows: Rows, plan: Plan, crew: Crew) -> None:
        self._rows, self._plan, self._crew = rows, plan, crew
        self._columns = ColumnChooser(plan)
        self.trees = TreeMaker(plan.binning)
        # Goes to the hosts with the next request, so that they can restore the whole history.
        self.finished_record: Mapping[str, float | int] | None = None

        capacity, n_bins = plan.capacity, plan.binning.n_bins
        budget = Budget(capacity.memory_limit, capacity.n_threads)
        n_planes, n_all = plan.n_planes[0], int(n_bins.sum())
        reply = min(max(_CACHED_REPLY, 16 * plan.n_rows // capacity.n_hosts), budget.reply)
        self._reply_cells = reply // 8
        # A reply is cut by features first, because each cut by nodes reads all the bins again.
        self._reply_planes = self._reply_cells // int(np.sort(n_bins)[-SECTION:].sum())
        n_slots = min(budget.kept_histograms // (8 * n_planes * n_all), _most_open_nodes(plan))
        # Only the pages that get used become resident, and a packed histogram uses few planes.
        self._kept = aligned_zeros((n_planes, n_slots, n_all), np.int64)
        self._taken = np.empty(n_slots, np.bool_)
        self._tree_room = _LEAST_TREE_ROOM
        self._workspaces = [
            new_workspace(*plan.cell_shape, plan.most_bins) for _ in range(crew.n_threads)
        ]

    def grow(self, targets: Targets, settings: Settings, n_folds: int = 1) -> Forest:
        """A tree for each output, and that for each fold, under the size limits of `settings`."""
        plan = self._plan
        n_trees = n_folds * plan.n_trees
        forest = Forest(n_trees, plan, targets.scales, n_trees * self._tree_room)
        rules = self._rules(targets, settings)
        columns = self._columns.for_stage(targets.stage)
        planting: Planting | None = Planting(
            targets.stage, n_folds, targets.scales, targets.sampling_threshold, self.finished_record
        )
        self.finished_record = None
        jobs = np.array([root_job(tree) for tree in range(n_trees)])
        while len(jobs):
            routing, nodes = forest.routing, forest.nodes
            moves = routing.n_rounds > 0
            while True:
                n_jobs, n_planes = fill_reply(jobs, plan.n_planes, self._reply_planes)
                batch = jobs if n_jobs == len(jobs) else jobs[:n_jobs]
                allowed = self._columns.allowed(targets.stage, columns.features, batch, nodes)
                for band in columns.bands(self._reply_cells // n_planes):
                    request = Histograms(planting, routing, moves, batch, n_planes, band.features)
                    built, planting, moves = self._rows.ask(request), None, False
                    if len(nodes) == n_trees and band.positions.start == 0:
                        sizes = band.features.item(0, N_BINS), len(self._taken)
                        describe_roots(batch, built, *sizes, rules, nodes, forest.sums)
                    self._search(batch, built, band, allowed, rules, forest)
                if batch is jobs:
                    break
                jobs = jobs[n_jobs:]
            jobs = self._split(forest, settings.max_leaf_nodes, rules)
        forest.settle(settings.max_leaf_nodes)
        self._tree_room = max(2 * len(forest.nodes) // n_trees + 1, _LEAST_TREE_ROOM)
        return forest

    def _split(self, forest: Forest, max_leaves: int | None, rules: Array) -> Integers:
        """Make this round's splits, and list the histograms that their children need.

        Best-first growth makes, all at once, every split that it would make if the children yet
        unseen had nothing to gain. Those that better ones push out later are pruned at the end.
        """
        nodes, chosen = forest.nodes, _ALL_NODES
        if max_leaves is not None:
            # This is empty only if no node has a split.
            chosen = choose_best_first(nodes, forest.n_trees, max_leaves - 1).nonzero()[0]
            if forest.n_trees > 1:
                chosen = chosen[nodes["tree"][chosen].argsort(kind="stable")]
        elif len(nodes) > 2 * MAX_LEAVES * forest.n_trees:
            raise InputError(
                f"A tree has passed {MAX_LEAVES:,} leaves. "
                "Lower max_depth, raise min_samples_leaf, or set max_leaf_nodes."
            )
        return forest.split(chosen, rules, self._taken)

    def _search(
        self,
        jobs: Integers,
        built: Integers,
        band: Band,
        allowed: Array,
        rules: Array,
        forest: Forest,
    ) -> None:
        if len(allowed):
            allowed = allowed[:, :, band.positions].copy()
        n_bins = 2 * len(jobs) * built.shape[1]
        n_shares = self._crew.shares_for(_UPDATES_PER_BIN * n_bins, len(jobs))
        search = partial(
            search_nodes, jobs, built, self._plan.packing.formats, self._kept, band.columns,
            allowed, rules, forest.nodes, forest.sums, forest.left_sums, forest.sides,
        )  # fmt: skip
        if n_shares == 1:
            search(self._workspaces[0], 0, 1)
        else:
            self._crew.run(n_shares, lambda share: search(self._workspaces[share], share, n_shares))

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
    settings, widest_level = plan.settings, 1 << (plan.greatest_depth - 1)
    leaf_sizes = settings.candidates("min_samples_leaf")
    most_leaves = min(2 * (settings.max_leaf_nodes or MAX_LEAVES), plan.n_rows // min(leaf_sizes))
    per_tree = min(widest_level, most_leaves)
    return per_tree * plan.n_trees * (settings.stage_folds if settings.stage_search else 1)
