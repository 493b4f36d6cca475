"""The calls that visits meant to make, which is what a model holds. It adds the retries itself."""

from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Ints, Mask
from cloudrudder.model.fit.shapes import Shapes
from cloudrudder.model.fit.tree import Tree
from cloudrudder.traces.columns import number_rows


class LogicalCalls(NamedTuple):
    """In the order of their visits, then their branches, then their starts."""

    row: Ints
    """Among the tree's calls. A first attempt, since those that succeeded are the quicker ones."""
    visit: Ints
    branch: Ints
    """Its site's position among those of its endpoint."""
    is_borrowed: Mask
    """A failure kept the visit from making it, and the row is its stand-in's."""


def find_logical_calls(tree: Tree, shapes: Shapes) -> LogicalCalls:
    calls, branch = tree.calls, np.zeros(len(tree.calls.visit), np.int64)
    for groups in shapes.groups:
        for position, rows in enumerate(rows for group in groups for rows in group.sites):
            branch[rows] = position
    rows = np.flatnonzero(~calls.is_simulated)
    rows = rows[np.lexsort((calls.start[rows], branch[rows], calls.visit[rows]))]
    own = LogicalCalls(rows, calls.visit[rows], branch[rows], np.zeros(len(rows), bool))
    cut = np.flatnonzero(tree.visits.stand_in != np.arange(len(tree.visits.stand_in)))
    if not len(cut):
        return own
    both = [
        np.r_[pair] for pair in zip(own, _borrowed(own, cut, tree.visits.stand_in), strict=True)
    ]
    order = np.lexsort((both[2], both[1]))
    return LogicalCalls(*(column[order] for column in both))


def _borrowed(own: LogicalCalls, cut: Ints, stand_in: Ints) -> LogicalCalls:
    """The stand-ins' calls from the point at which each of the `cut` visits stopped."""
    first = own.visit.searchsorted(np.arange(len(stand_in) + 1))
    site, firsts = number_rows(own.visit, own.branch)
    repeat = np.arange(len(site)) - firsts[site]
    sizes = np.diff(first)[stand_in[cut]]
    visit = np.repeat(cut, sizes)
    lent = first[stand_in[visit]] + np.arange(len(visit)) - np.repeat(sizes.cumsum() - sizes, sizes)
    last, has_called = first[visit + 1] - 1, np.diff(first)[visit] > 0
    is_later = (own.branch[lent] > own.branch[last]) | ~has_called
    is_later |= (own.branch[lent] == own.branch[last]) & (repeat[lent] > repeat[last])
    lent = lent[is_later]
    return LogicalCalls(own.row[lent], visit[is_later], own.branch[lent], np.ones(len(lent), bool))
