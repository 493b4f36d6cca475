"""What the page of a plan shows."""

import json
from collections.abc import Mapping
from itertools import chain
from typing import Any

from cloudrudder.planning.plan import Plan, verdicts
from cloudrudder.report import charts
from cloudrudder.report.basis import basis, evidence, load_text
from cloudrudder.report.call_graph import CallGraph
from cloudrudder.report.changes import changes, leading_changes, margin, plan_label
from cloudrudder.report.distributions import distributions, limited_entries
from cloudrudder.report.figures import Drawings
from cloudrudder.report.headline import headline, key_figures
from cloudrudder.report.history import history_section
from cloudrudder.report.intervals import columns_of
from cloudrudder.report.sweeps import Sweeper
from cloudrudder.report.tables import figure_table, replica_table
from cloudrudder.report.usage import Usage

_MOST_WEIGHTS, _MOST_ENTRIES, _MOST_CHANGE_ROWS = 2, 3, 14


def plan_contents(plan: Plan, configuration: Mapping[str, str]) -> dict[str, Any]:
    drawings = Drawings()
    # First, while the plan's own simulations are still remembered.
    entries = [distributions(plan, entry) for entry in limited_entries(plan)[:_MOST_ENTRIES]]
    sweeper = Sweeper(plan)
    columns = columns_of(plan, sweeper.today, sweeper.planned, knows_cost=sweeper.knows_cost)
    targets, load = sweeper.telling_targets(), sweeper.against_load()
    changed = {one.service for one in changes(plan)}
    settings = {"today": (sweeper.today.predictor, plan.today)}
    if plan.changed:
        label = "new" if plan.feasible else "closest"
        settings[label] = sweeper.planned.predictor, plan.recommended
    swept = [target for target in targets if target[0] in changed] or targets[:1]
    most = 1 if sweeper.is_slow else _MOST_WEIGHTS
    weights = [sweeper.against_weight(*target) for target in swept[:most]]
    return {
        "plan": plan,
        "label": plan_label(plan),
        "margin": margin(plan),
        "load_text": load_text(plan._inputs.model.application, plan.today),
        "headline": headline(plan, columns),
        "key_figures": key_figures(plan, columns, sweeper.highest_load),
        "changes": leading_changes(plan, _MOST_CHANGE_ROWS),
        "change_count": len(changed),
        "figures": figure_table(plan, columns),
        "least_request": verdicts(plan)[2 if plan.more_slots else 1 :],
        "call_graph": drawings.call_graph(CallGraph.of(plan)),
        "usage": Usage.of(settings),
        "what_if": plan.today.changes,
        "replicas": replica_table(plan, columns),
        "replica_count": len(plan.today.replicas | plan.recommended.replicas),
        "evidence": evidence(plan),
        "latency": drawings.charts(
            [chart for one in entries for chart in charts.latency_charts(plan, one)]
        ),
        "weighted_services": len(targets),
        "weights": [
            (one, drawings.charts(charts.weight_charts(plan, one)))
            for one in weights
            if not one.curve.is_overloaded
        ],
        "load": drawings.charts(charts.load_charts(plan, load)),
        "knows_cost": sweeper.knows_cost,
        "limits_drawn": len(charts.tightest_limits(plan)),
        "limit_count": len(plan._inputs.asked),
        "warnings": _warnings(plan, configuration),
        "configuration": configuration,
        "setting": _setting_json(plan),
        "history": history_section(plan._inputs.model.recording, drawings),
        "basis": basis(plan),
    }


def _warnings(plan: Plan, configuration: Mapping[str, str]) -> list[str]:
    """An export has warnings of its own, which plain text has not."""
    exported = [getattr(text, "warnings", ()) for text in configuration.values()]
    return list(dict.fromkeys(chain(plan.warnings, *exported)))


def _setting_json(plan: Plan) -> str:
    setting = {
        "weights": {
            service: {name: round(share, 4) for name, share in shares.items()}
            for service, shares in plan.weights.items()
            if len(shares) > 1
        },
        "replica_counts": {one.service: one.counts[1] for one in changes(plan) if one.is_scaled},
    }
    return json.dumps({key: value for key, value in setting.items() if value}, indent=2)
