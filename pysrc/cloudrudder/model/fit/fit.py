"""`fit`: from spans, metrics or both to a model. Each step has a file of its own in this folder."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cloudrudder.errors import InputError, option, unknown_name
from cloudrudder.metrics.metrics import Metrics
from cloudrudder.metrics.reading import History, read_metrics
from cloudrudder.metrics.recordings import MetricsOptions, Source
from cloudrudder.metrics.sampling import Counted
from cloudrudder.metrics.services import GivenWorkloads
from cloudrudder.model.application.extensions import ByHolder, Terms
from cloudrudder.model.application.limits import ByName
from cloudrudder.model.application.what_if import Balancers
from cloudrudder.model.fit.assembly import Outline, assembled, find_outline
from cloudrudder.model.fit.balancers import choose_balancers
from cloudrudder.model.fit.calibration import back_tested, calibrated, held_out_from
from cloudrudder.model.fit.demand import find_demand
from cloudrudder.model.fit.deploys import last_deploy
from cloudrudder.model.fit.from_metrics.fit import with_metrics
from cloudrudder.model.fit.from_metrics.with_traces import Measured
from cloudrudder.model.fit.from_metrics.without_traces import without_traces
from cloudrudder.model.fit.given_limits import LimitOptions
from cloudrudder.model.fit.hosts import HostOptions, estimate_hosts
from cloudrudder.model.fit.overload import refuse_overload
from cloudrudder.model.fit.replay import keep_replay
from cloudrudder.model.fit.replicas import FittedReplicas, fit_replicas, fit_replicas_as_thesis
from cloudrudder.model.fit.survey import Survey, as_recordings, take_survey, usable_traffic
from cloudrudder.model.fitted.changes import BY_NAME, rebalanced
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.model import Model
from cloudrudder.model.predict.methods import METHODS
from cloudrudder.model.predict.warnings import asks_for_cores
from cloudrudder.traces.requests.traffic import thinned
from cloudrudder.traces.spans import Spans
from cloudrudder.units import parse_number
from cloudrudder.validation import Texts, as_tuple


def fit(
    spans: Spans | Sequence[Spans] | None = None,
    *,
    metrics: Source = None,
    namespace: Texts = (),
    label: Mapping[str, Texts] | None = None,
    history: History = None,
    workload: GivenWorkloads = None,
    entry: Texts = (),
    service: Texts = (),
    cores: Mapping[str, float] | None = None,
    workers: ByName = None,
    connections: ByName = None,
    timeout: ByName = None,
    attempts: ByName = None,
    cpu_limit: ByName = None,
    nodes: ByName = None,
    balancer: Balancers = None,
    share: ByHolder = None,
    cost: ByHolder = None,
    terms: Terms = None,
    method: str = "auto",
    back_test: bool = True,
    correct: bool = False,
    seed: int = 0,
) -> Model:
    """Fit a model to what `read_traces` gave, calibrate it, and test it on a part held out.

    Args:
        spans: A recording, or a list of them. The last stands for today. Without any, the model is
            from `metrics` alone.
        metrics: The URL of Prometheus, a folder that `collect` wrote, or what `read_metrics` gave.
            They give the true rate, cores and work, and what busier hours show. By default, those
            that were collected with the traces.
        namespace: The Kubernetes namespaces to read them for. By default, those of the traces.
        label: Values that every series must have, such as `{"cluster": "prod"}`.
        history: How far back they are read. By default `"7d"`.
        workload: By service, where names do not tell: `"NAME"`, `"NAMESPACE/NAME"`, several of
            those, or `"none"`.
        entry: Without traces: the services whose requests from outside predictions cover.
        service: Without traces: glob patterns of the services to keep.
        cores: Core counts that you know, by service, pool or replica. The others are estimated.
        workers: The requests that a replica serves at once, by service, pool or replica; or those
            that an untraced dependency does, by its name. `inf` is no limit. Others are detected.
        connections: The calls that a replica may have under way, by `PEER` or `SERVICE:PEER`.
        timeout: Of each attempt at those calls, named likewise, as seconds or as `"800ms"`.
        attempts: How often such a call is tried in all.
        cpu_limit: Processor limits in cores, named as `cores`. `inf` is none. Others are detected.
        nodes: The cores of the nodes that the traces name. `*` is all. Others are estimated.
        balancer: The algorithm of all services, or a mapping by service. Others are detected.
        share: Share laws, as for `Model.replace`. Work and cores are recovered under them.
        cost: Cost extensions for the model to hold.
        terms: Terms for it to hold. They do not change the fit.
        method: `"auto"` fits for every method of `Model.predict`. `"fluid"` or `"thesis"` is
            quicker, for a model that will be asked by that method alone. Then no balancer or
            deploy is looked for, and nothing is simulated, calibrated or back-tested.
        back_test: Fit again without the last part, and predict that part. If it misses, the model
            warns and its intervals widen. `recording.back_test` has the result. With metrics, fit
            on their quiet hours, and predict the busy ones: `recording.history.test` has that.
        correct: Learn a correction from three or more recordings, and keep it if it predicts
            those that are held out better. `recording.correction_test` has the result.
        seed: For the correction's first weights.

    Returns:
        The model. `recording.warnings` says what the data could not tell.

    Raises:
        InputError: There are too few requests, or a name is not in the recording.
        SetupError: `correct` is set, and PyTorch is not installed.
    """
    if method not in METHODS:
        raise unknown_name(option("method"), "method", method, METHODS)
    given = _Given(
        HostOptions(cores, share, cpu_limit, nodes),
        LimitOptions(workers, connections, timeout, attempts),
        balancer,
    )
    sources = MetricsOptions(metrics, namespace, label, history, workload)

    def held(model: Model) -> Model:
        return model if cost is None and terms is None else model.replace(cost=cost, terms=terms)

    if spans is None:
        if correct or share or method == "thesis":
            raise InputError(
                f"Only a fit to traces takes {option('correct')}, {option('share')} or the "
                "thesis's method."
            )
        return held(
            _fit_to_metrics(sources, given, as_tuple(entry), as_tuple(service), back_test=back_test)
        )
    if entry or service:
        raise InputError("With traces, give `entry` and `service` to read_traces.")
    counted = sources.applied(as_recordings(spans))
    if counted:
        spans = counted[0][0] if isinstance(spans, Spans) else counted[0]
    if not correct:
        return held(_fit(spans, given, method, counted and counted[1:], back_test=back_test))
    from cloudrudder.learning.needs import require_torch

    require_torch(option("correct", True))
    from cloudrudder.learning.validating import fit_corrected

    return fit_corrected(
        lambda own: held(_fit(own, given, method, None, back_test=back_test)), spans, seed
    )


@dataclass(frozen=True)
class _Given:
    hosts: HostOptions
    limits: LimitOptions
    balancer: Balancers

    @property
    def node_sizes(self) -> dict[str, float]:
        sizes = (self.hosts.nodes or {}).items()
        return {
            name: parse_number(k, option("nodes", key=name), infinite=True) for name, k in sizes
        }

    def applied(self, estimate: Estimate, keywords: Iterable[str]) -> Estimate:
        """To a model whose replicas are known only now."""
        values = vars(self.hosts) | vars(self.limits)
        for keyword in filter(values.get, keywords):
            estimate = BY_NAME[keyword](estimate.application, values[keyword])(estimate)
        return estimate


def _fit_to_metrics(
    sources: MetricsOptions,
    given: _Given,
    entry: tuple[str, ...],
    service: tuple[str, ...],
    *,
    back_test: bool,
) -> Model:
    if not (metrics := sources.source):
        raise InputError(
            "fit needs traces, metrics or both. Call fit(read_traces(files)), or fit(metrics=URL)."
        )
    if not isinstance(metrics, Metrics):
        metrics = read_metrics(
            metrics, namespace=sources.namespace, label=sources.label, history=sources.history
        )

    def with_given(estimate: Estimate) -> Estimate:
        estimate = rebalanced(estimate, given.balancer)
        return given.applied(estimate, ("cores", "cpu_limit", *vars(given.limits)))

    start = without_traces(metrics, sources.workload, entry, service, given.node_sizes, with_given)
    return Model(with_metrics(start, back_test=back_test))


def _fit(
    spans: Spans | Sequence[Spans],
    given: _Given,
    method: str,
    metrics: tuple[Metrics, Counted] | None,
    *,
    back_test: bool,
) -> Model:
    traffic, limits, processors = usable_traffic(spans), given.limits, given.hosts
    measured = (
        Measured(*metrics, traffic, given.node_sizes) if metrics and method != "thesis" else None
    )
    is_blurred = bool(measured and measured.is_blurred)
    if is_blurred:
        # The pods are not known until the traces are fitted, so their slots and nodes come later.
        traffic = replace(traffic, is_sampled=True)
        limits = replace(limits, workers=None, connections=None)
        processors = replace(processors, nodes=None)
    survey = history = take_survey(thinned(traffic), limits)
    refuse_overload(survey)
    # Of a list, the caller has said which recording stands for today.
    today = 0 if isinstance(spans, Spans) else -1
    demand = find_demand(survey.as_arrived(traffic), survey, recording=today)
    of_hosts = processors.resolve(survey)
    hosts = estimate_hosts(survey, of_hosts)
    replicas = fit_replicas(survey, hosts)
    balancers = choose_balancers(survey, hosts.counts, given.balancer, detect=method == "auto")

    if method == "auto" and (deploy := last_deploy(survey.tree, replicas, demand.since)):
        demand = replace(demand, since=0.0, warnings=(deploy.warning, *demand.warnings))
        survey = survey.of_part(survey.traffic.onwards(deploy.time))
        history = survey if deploy.ends_history else history
        hosts = estimate_hosts(survey, of_hosts)
        replicas = fit_replicas(survey, hosts)

    if measured:
        replicas = replace(
            replicas,
            warnings=[w for w in replicas.warnings if not (is_blurred or asks_for_cores(w))],
        )
    outline = find_outline(
        survey,
        demand,
        balancers._replace(warnings=[]) if is_blurred else balancers,
        is_counted=is_blurred,
    )
    # The work on four cores is recovered now, so that the model need not keep the recording.
    as_thesis = replace(outline, balancers={}), fit_replicas_as_thesis(survey, hosts)
    thesis = partial(assembled, *as_thesis, for_simulation=False)
    if method == "thesis":
        return Model(thesis())
    if measured:
        with_slots = partial(given.applied, keywords=("workers", "connections"))
        start = measured.start(
            _replaying(survey, outline, replicas), survey, history, demand, with_slots
        )
        estimate = with_metrics(start, back_test=back_test)
        if is_blurred:  # the thesis's fit has other replicas, and the last traces are too few
            return Model(estimate)
    elif method == "fluid":
        return Model(assembled(outline, replicas, for_simulation=False), thesis)
    else:
        estimate = calibrated(
            _replaying(survey, outline, replicas), survey, demand, history, is_rough=False
        )

    if back_test and (cut := held_out_from(survey.traffic)):
        part = survey.of_part(survey.traffic.until(cut))
        asked = find_demand(part.as_arrived(part.traffic), part, recording=-1)
        outline = find_outline(part, asked, balancers)
        earlier = _replaying(part, outline, fit_replicas(part, estimate_hosts(part, of_hosts)))
        earlier = calibrated(earlier, part, asked, part, is_rough=True)
        estimate = back_tested(estimate, earlier, survey, cut, is_paced=demand.is_paced)
    return Model(estimate, thesis)


def _replaying(survey: Survey, outline: Outline, replicas: FittedReplicas) -> Estimate:
    """An estimate whose simulation follows recorded requests."""
    estimate = assembled(outline, replicas, for_simulation=True)
    replay = keep_replay(survey, outline.demand, estimate.application, replicas.stages)
    return replace(estimate, replay=replay)
