"""What `optimize` answers, and its sentences and tables."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from cloudrudder.display import (
    FIGURES,
    Block,
    Table,
    latency_cells,
    notebook_html,
    number,
    replica_label,
)
from cloudrudder.errors import LimitError, listing
from cloudrudder.model.fitted.resizing import copies_in
from cloudrudder.model.model import Model
from cloudrudder.model.predict.prediction import LatencyInterval, Prediction, assumptions, coverage
from cloudrudder.planning.export.export import Export, ExportOptions, Planned, checked_export
from cloudrudder.planning.export.services import Hosts
from cloudrudder.planning.search.inputs import PlanInputs
from cloudrudder.planning.search.least_request import LeastRequest
from cloudrudder.planning.search.limits import LimitCheck, format_figure
from cloudrudder.planning.search.more_slots import MoreSlots
from cloudrudder.planning.search.problem import Problem
from cloudrudder.planning.search.resources import Resource
from cloudrudder.planning.search.surrogate import margin_words
from cloudrudder.traces.requests.latency import Latency
from cloudrudder.units import format_duration

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Plan:
    """The cheapest setting that meets the limits, or the closest if `feasible` is false."""

    weights: dict[str, dict[str, float]]
    """By service, then by pool or replica. Each service's sum to 1."""
    replica_counts: dict[str, int]
    """By service."""
    cost: float | None
    """None without prices; infinite under overload."""
    today_cost: float | None
    feasible: bool
    """Whether every limit holds."""
    changed: bool
    """False if the advice is to keep today's setting."""
    verified: bool
    """Whether the figures are those of a simulation."""
    converged: bool
    """False if the search ran out of steps. A better setting, or a feasible one, may then exist."""
    confidence: float | None
    """With which the limits hold. None for a model that was written by hand, unless asked for."""
    latency: Latency | None
    latency_interval: LatencyInterval | None
    limits: tuple[LimitCheck, ...]
    """Those given. Then the default one on `errors`, if requests can fail and none was given."""
    bottleneck: str | None
    """The replica that is most in the way, if no weights meet the limits."""
    resource: Resource | None
    """What runs out then, unless the limits are missed for another reason."""
    reason: str
    """Why these weights, in a sentence or two."""
    more_slots: MoreSlots | None
    """Workers or connections that would do what the added replicas do, or what no setting does."""
    today: Prediction
    """The prediction for today's setting, as `recommended` is for the plan's."""
    recommended: Prediction
    least_request: LeastRequest | None
    warnings: tuple[str, ...]
    _inputs: PlanInputs = field(repr=False, compare=False)
    _resized: Model = field(repr=False, compare=False)
    """With the plan's replicas, for its method. Its rate and weights are still today's."""

    def export(
        self,
        proxy: str,
        *,
        host: Hosts = None,
        namespace: str | None = None,
        config: str | os.PathLike[str] | None = None,
        output: str | os.PathLike[str] | None = None,
        force: bool = False,
    ) -> Export:
        """The plan as configuration, with the limits checked again on its whole-number weights.

        The result is a string, which also has `weights`, `limits` and `warnings`.

        Args:
            proxy: `"istio"`, `"gateway-api"`, `"envoy"`, `"haproxy"`, `"nginx"` or `"kubernetes"`.
            host: What the model does not know, by service, pool or replica, such as
                `{"b1": "10.0.0.1:80"}`. A lone string is for all.
            namespace: The Kubernetes namespace, in place of the recorded one.
            config: A file of your own, to get back with only its weights or counts changed.
            output: A file to write the result to. It may be `config`.
            force: Replace `output` even if it is neither `config` nor an unedited export.

        Raises:
            LimitError: The plan misses a limit, or no weights that the proxy takes meet it.
        """
        options = ExportOptions.parse(proxy, host, namespace, config, output, force=force)
        return export_plan(self, options)

    def to_frame(self) -> "pd.DataFrame":
        """One row per replica, today and as recommended."""
        import pandas as pd

        frames = {"today": self.today.to_frame(), "recommended": self.recommended.to_frame()}
        columns = ["share", "utilization", "in_flight"]
        return pd.concat({name: frame[columns] for name, frame in frames.items()}, axis=1)

    def _repr_html_(self) -> str:
        return notebook_html([*verdicts(self), *plan_blocks(self)], self.warnings)


def problem_of(plan: Plan, **inputs: Any) -> Problem:
    """With the plan's replicas, and these changes to what it was made from."""
    predictor = plan._resized.predictor(plan._inputs.method)
    return Problem(replace(plan._inputs, **inputs), predictor)


def as_planned(plan: Plan) -> Planned:
    return Planned(problem_of(plan, ignores_cost=True), plan.weights, plan.limits)


def export_plan(plan: Plan, options: ExportOptions) -> Export:
    if not plan.feasible:
        raise LimitError(f"Nothing is exported. {plan.reason}")
    return checked_export(as_planned(plan), options)


def plan_blocks(plan: Plan) -> list[Block]:
    headings = ["", "today", "recommended" if plan.feasible else "closest"]
    headings += ["least request", "limit"] if plan.least_request else ["limit"]
    return [
        f"At {coverage(plan.today)}.",
        *_replica_blocks(plan),
        *assumptions(plan.recommended),
        Table(headings, _figure_rows(plan)),
    ]


def verdicts(plan: Plan) -> list[str]:
    """What to do, and then what more slots or least-request balancing would do, if that is news."""
    found = [_verdict(plan)]
    if plan.more_slots:
        found.append(plan.more_slots.sentence)
    if plan.least_request and set(plan.recommended.balancers.values()) != {"least-request"}:
        found.append(_least_request_verdict(plan, plan.least_request))
    return found


def _replica_blocks(plan: Plan) -> list[Block]:
    """A service's only replica has no share to show."""
    before, after = plan.today.replicas, plan.recommended.replicas
    services = list(plan.replica_counts)
    counts = Counter(replica.service for replica in before.values())
    rows, alone = [], []
    for name, replica in sorted(
        (before | after).items(), key=lambda item: services.index(item[1].service)
    ):
        now, then = before.get(name), after.get(name)
        if now and then and plan.replica_counts[replica.service] == counts[replica.service] == 1:
            alone.append(f"{replica.service} at {then.utilization:.0%}")
            continue
        shares = [f"{one.share:.1%}" if one else "none" for one in (now, then)]
        levels = [f"{one.utilization:.0%}" if one else "-" for one in (now, then)]
        rows.append(
            [
                replica.service,
                replica_label(name, replica.pool),
                f"{shares[0]} -> {shares[1]:>6}" if shares[0] != shares[1] else shares[0],
                f"{levels[0]} -> {levels[1]:>4}" if levels[0] != levels[1] else levels[0],
            ]
        )
    blocks: list[Block] = []
    if rows:
        blocks.append(Table(["service", "replica", "share", "utilisation"], rows, names=2))
    if alone:
        blocks.append(f"Utilisation with one replica: {listing(alone, 12)}.")
    if shrunk := _shrunk_by_count(plan):
        blocks.append(
            f"A count does not choose which replicas of {listing(shrunk)} go, so it is checked "
            "without those that would be missed most."
        )
    return blocks


def _shrunk_by_count(plan: Plan) -> list[str]:
    """The services that lose some replicas of a range, so that nobody has said which."""
    before = plan._inputs.model.application
    copies = copies_in(plan._resized.application, of=before)
    services = (
        before.names.service_of[one.members[0]]
        for one in plan._inputs.ranges
        if 0 < sum(copies[member] for member in one.members) < len(one.members)
    )
    return list(dict.fromkeys(services))


def _figure_rows(plan: Plan) -> list[list[str]]:
    free = [plan.least_request] if plan.least_request else []
    columns: list[Prediction | LeastRequest] = [plan.today, plan.recommended, *free]
    rows = {}
    counts = Counter(replica.service for replica in plan.today.replicas.values())
    for service, count in plan.replica_counts.items():
        if count != counts[service]:
            rows[f"{service} replicas"] = [
                str(counts[service]),
                *[str(count)] * len(columns[1:]),
                "",
            ]
    if plan.cost is not None:
        costs = [plan.today_cost, plan.cost, *(one.cost for one in free)]
        rows["cost"] = [*(number(cost or 0) for cost in costs), ""]
    for name, *cells in zip(FIGURES, *(latency_cells(one.latency) for one in columns), strict=True):
        rows[name] = [*cells, ""]
    for i, check in sorted(enumerate(plan.limits), key=lambda item: -item[1].limit):
        figures = [check.today, check.recommended, *(one.limited[i] for one in free)]
        name = check.name + margin_words(plan.confidence, " at {:.0%}")
        rows[name] = [format_figure(check.name, one) for one in (*figures, check.limit)]
    figure = next((check.name for check in plan.limits if check.name in FIGURES), "p95")
    ranges = [getattr(one.latency_interval, figure, (0, 0)) for one in columns]
    if any(low < high for low, high in ranges):
        for end, label in enumerate((f"{figure}, 90%: from", "to".rjust(len(figure) + 9))):
            rows[label] = [*(format_duration(pair[end]) if pair[1] else "" for pair in ranges), ""]
    return [[name, *cells] for name, cells in rows.items()]


def _verdict(plan: Plan) -> str:
    if not plan.feasible:
        return plan.reason
    if not plan.changed:
        return f"No change. {plan.reason}"
    if any(check.today > check.limit for check in plan.limits):
        return f"Today's setting {_todays_miss(plan)} the limit. {plan.reason}"
    if failing := [name for name, one in plan.today.replicas.items() if one.refuses]:
        return f"Requests fail on {listing(failing)}. {plan.reason}"
    if plan.cost is not None and plan.today_cost and plan.cost < plan.today_cost:
        return f"{plan.reason} They save {1 - plan.cost / plan.today_cost:.1%}."
    return plan.reason


def _todays_miss(plan: Plan) -> str:
    """With a confidence, the miss may lie within the margin."""
    central = plan.today.latency
    is_over = central is None or any(
        getattr(central, check.name, check.today) > check.limit for check in plan.limits
    )
    return "breaks" if is_over else "is not sure to meet"


def _least_request_verdict(plan: Plan, other: LeastRequest) -> str:
    text = "Least-request balancing, which needs no weights, would "
    if not other.feasible:
        return text + "break the limit."
    if not (plan.feasible and plan.cost and other.cost) or abs(other.cost / plan.cost - 1) < 5e-4:
        return text + "meet the limit."
    change = other.cost / plan.cost - 1
    return text + f"meet the limit and cost {abs(change):.1%} {'more' if change > 0 else 'less'}."
