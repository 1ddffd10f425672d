"""Boosting as a textbook would write it: float64, recursive, and trying every split."""

import heapq
from dataclasses import dataclass
from itertools import combinations, count

import numpy as np


@dataclass
class Node:
    rows: np.ndarray
    depth: int
    value: float
    children: tuple = ()

    def leaves(self):
        return [leaf for child in self.children for leaf in child.leaves()] or [self]


def candidate_splits(column, categorical):
    """Masks of the rows that go left."""
    missing = np.isnan(column)
    values = np.unique(column[~missing])
    if categorical:
        for size in range(1, len(values) + 1):
            yield from (np.isin(column, chosen) for chosen in combinations(values, size))
        return
    for value in values:
        yield column <= value
        yield (column <= value) | missing


def grow(x, gradients, hessians, max_depth, min_samples_leaf=1, reg_lambda=0.0, **more):
    """The root of the tree. `more` may hold the other regularisation options and `categorical`."""

    def shrunk(rows):
        total = gradients[rows].sum()
        return np.sign(total) * max(abs(total) - more.get("reg_alpha", 0), 0)

    def score(rows):
        return shrunk(rows) ** 2 / (hessians[rows].sum() + reg_lambda)

    def fits(rows):
        least = more.get("min_child_weight", 0)
        return len(rows) >= min_samples_leaf and hessians[rows].sum() >= least

    queue, order = [], count()

    def new_node(rows, depth):
        node = Node(rows, depth, -shrunk(rows) / (hessians[rows].sum() + reg_lambda))
        if depth == max_depth or len(rows) < more.get("min_samples_split", 2):
            return node
        best, sides = score(rows) + more.get("min_split_gain", 0), None
        for feature in range(x.shape[1]):
            for left in candidate_splits(x[rows, feature], feature in more.get("categorical", ())):
                pair = rows[left], rows[~left]
                if all(map(fits, pair)) and (total := sum(map(score, pair))) > best * (1 + 1e-13):
                    best, sides = total, pair
        if sides:
            heapq.heappush(queue, (score(rows) - best, next(order), node, sides))
        return node

    root = new_node(np.arange(len(x)), 0)
    while queue and len(root.leaves()) < more.get("max_leaf_nodes", np.inf):
        *_, node, sides = heapq.heappop(queue)
        node.children = tuple(new_node(rows, node.depth + 1) for rows in sides)
    return root


def boost(x, derive, start, weights, n_estimators, learning_rate, **options):
    """The final scores [outputs, rows], and the sorted leaf sizes of every tree."""
    scores, leaf_sizes = np.outer(start, np.ones(len(x))), []
    for _ in range(n_estimators):
        for output, (gradients, hessians) in enumerate(zip(*derive(scores), strict=True)):
            leaves = grow(x, gradients * weights, hessians * weights, **options).leaves()
            leaf_sizes.append(sorted(len(leaf.rows) for leaf in leaves))
            for leaf in leaves:
                scores[output, leaf.rows] += learning_rate * leaf.value
    return scores, leaf_sizes
