"""Puts what was estimated together as an application, with what it remembers of its recording."""

from dataclasses import dataclass, replace
from itertools import compress

from cloudrudder.arrays import Mask
from cloudrudder.model.application.balancer import Balancer
from cloudrudder.model.application.call_tree import Application, EndpointKey, Link
from cloudrudder.model.application.limits import GivenLimits
from cloudrudder.model.fit.balancers import ChosenBalancers
from cloudrudder.model.fit.calibration import misfit_warnings, period_to_calibrate_on
from cloudrudder.model.fit.demand import Demand
from cloudrudder.model.fit.endpoints import EndpointOutline, outline_endpoints
from cloudrudder.model.fit.failures import Failures
from cloudrudder.model.fit.links import fit_links
from cloudrudder.model.fit.replicas import FittedReplicas
from cloudrudder.model.fit.routing import find_alternatives, grouping_advice, routing_warnings
from cloudrudder.model.fit.samples import MOST_KEPT
from cloudrudder.model.fit.slots.found import FoundSlots
from cloudrudder.model.fit.survey import Survey
from cloudrudder.model.fitted.estimate import Estimate, Recording
from cloudrudder.model.fitted.resizing import resized
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.model.predict.predict import predict
from cloudrudder.model.predict.warnings import said_once
from cloudrudder.traces.requests.latency import measured_latency

_FEW_REQUESTS = 1000


@dataclass(frozen=True, eq=False)
class Outline:
    """All of an estimate that does not depend on the core counts. It holds no spans."""

    demand: Demand
    endpoints: dict[EndpointKey, EndpointOutline]
    links: tuple[Link, ...]
    balancers: dict[str, Balancer]
    slots: FoundSlots
    given: GivenLimits
    failures: Failures
    remains: Mask
    """By replica."""
    recording: Recording
    """With what was measured, and the warnings that go before those about the replicas."""
    notes: list[str]
    """The warnings that go last."""


def find_outline(
    survey: Survey, demand: Demand, balancers: ChosenBalancers, *, is_counted: bool = False
) -> Outline:
    """With `is_counted`, metrics will give the rate and the latency, and the traces need not."""
    traffic, tree, presence = survey.traffic, survey.tree, survey.presence
    links, link_warnings = fit_links(tree, survey.shapes)
    alternatives = find_alternatives(tree, survey.shapes)
    period = period_to_calibrate_on(survey, demand)
    today = survey.recorded[tree.visits.is_entry & period.holds(tree.visits.elapsed)]
    remaining = set(compress(tree.keys, presence.remains))
    few = [] if is_counted else _few(len(today))
    recording = Recording(
        requests=int(traffic.is_entry.sum()),
        seconds=traffic.seconds,
        sample_rate=traffic.sample_rate,
        latency=measured_latency(today),
        fitted_latency=None,
        utilization=(),
        alternatives=alternatives,
        warnings=(*few, *routing_warnings(tree, presence), *balancers.warnings),
        rates=tuple(traffic.rates.tolist()),
        arrivals="recorded" if demand.is_bursty else "poisson",
        timeouts=survey.failures.timeouts,
        odd=tuple(one for one in traffic.odd if (one.service, one.name) in remaining),
        is_rate_known=traffic.is_rate_known,
        busiest_rate=demand.rate,
        other_failures=survey.failures.others,
        failed=survey.failures.share,
        odd_failures=survey.failures.odd,
        hangs=survey.failures.hangs,
    )
    if is_counted:
        notes = [*traffic.warnings, *link_warnings]
    else:
        notes = [*demand.warnings, *traffic.warnings, *presence.warnings, *link_warnings]
    notes += survey.failures.warnings
    notes += map(grouping_advice, alternatives)
    own = {s: one for s, one in balancers.by_service.items() if s in tree.names.services}
    endpoints = outline_endpoints(survey, demand)
    return Outline(
        demand,
        endpoints,
        links,
        own,
        survey.slots,
        survey.given,
        survey.failures,
        presence.remains,
        recording,
        notes,
    )


def assembled(outline: Outline, fitted: FittedReplicas, *, for_simulation: bool) -> Estimate:
    """Fits the distributions of the work. Only a simulation needs their samples kept."""
    most_kept, is_paced = MOST_KEPT if for_simulation else 0, outline.demand.is_paced
    endpoints = {
        key: one.with_work(fitted.stages[one.number].fit(most_kept))
        for key, one in outline.endpoints.items()
    }
    replicas = fitted.replicas
    if is_paced:  # their queues say nothing of those that independent users form
        replicas = tuple(replace(replica, smoothing=None) for replica in replicas)
    everyone = Application(replicas, endpoints, outline.links, outline.balancers)
    # A queue's bound needs the number of slots, and what is given wins.
    for limits in (outline.slots, outline.failures, outline.given):
        everyone = limits.applied_to(everyone)
    everyone = replace(everyone, nodes=fitted.nodes, nodes_at_least=fitted.nodes_at_least)
    estimate = resized(Estimate(everyone, draws=fitted.draws), outline.remains.astype(int).tolist())
    # What a load-aware balancer gave each replica is its doing, and no weight.
    estimate = replace(estimate, application=estimate.application.evened())

    predictor, recording = Predictor(estimate), outline.recording
    latency = predict(predictor, predictor.fluid.own, interval=False).latency
    warnings = [one.sentence for one in recording.odd]
    if not (for_simulation or is_paced):
        warnings += misfit_warnings(recording.latency, latency, is_scaled=False)
    recording = replace(
        recording,
        fitted_latency=latency,
        fluid_latency=latency,
        utilization=tuple(fitted.utilization[outline.remains].tolist()),
        warnings=said_once([*warnings, *recording.warnings, *fitted.warnings, *outline.notes]),
    )
    return replace(estimate, recording=recording)


def _few(requests: int) -> list[str]:
    if requests >= _FEW_REQUESTS:
        return []
    return [
        f"Only {requests:,} requests were recorded at today's setting, so the p95 rests on the "
        f"slowest {-(-requests // 20)}. Record some thousands."
    ]
