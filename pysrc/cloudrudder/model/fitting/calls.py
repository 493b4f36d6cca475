"""The groups of calls that each endpoint makes."""

import numpy as np

from cloudrudder.model.application import Call, Group, Wait
from cloudrudder.model.fitting.samples import fit_and_keep
from cloudrudder.model.fitting.shapes import SiteGroup
from cloudrudder.model.fitting.tree import Tree


def fit_group(tree: Tree, group: SiteGroup, visit_count: int) -> Group:
    """`visit_count` is the number of visits to the calling endpoint, with or without calls."""
    calls: list[Call | Wait] = []
    for rows in group.sites:
        frequencies = np.bincount(np.unique(tree.calls.visit[rows], return_counts=True)[1])
        frequencies[0] = visit_count - frequencies.sum()
        counts, target = tuple((frequencies / visit_count).tolist()), tree.calls.target[rows[0]]
        if target < len(tree.endpoints):
            calls.append(Call(tree.endpoints[target], counts))
        else:
            delay = fit_and_keep(tree.calls.duration[rows] / 1e9)
            calls.append(Wait(tree.externals[target - len(tree.endpoints)], delay, counts))
    return Group(group.mode, tuple(calls))
