"""`fit`: from spans to a model. Each step has a file of its own in this folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from cloudrudder.errors import option, unknown_name
from cloudrudder.model.application.extensions import ByHolder, Terms
from cloudrudder.model.application.limits import ByName
from cloudrudder.model.application.what_if import Balancers
from cloudrudder.model.fit.assembly import Outline, assembled, find_outline
from cloudrudder.model.fit.balancers import choose_balancers
from cloudrudder.model.fit.calibration import back_tested, calibrated, held_out_from
from cloudrudder.model.fit.demand import find_demand
from cloudrudder.model.fit.deploys import last_deploy
from cloudrudder.model.fit.given_limits import LimitOptions
from cloudrudder.model.fit.hosts import HostOptions, estimate_hosts
from cloudrudder.model.fit.overload import refuse_overload
from cloudrudder.model.fit.replay import keep_replay
from cloudrudder.model.fit.replicas import FittedReplicas, fit_replicas, fit_replicas_as_thesis
from cloudrudder.model.fit.survey import Survey, take_survey, usable_traffic
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.model import Model
from cloudrudder.model.predict.methods import METHODS
from cloudrudder.traces.requests.traffic import thinned
from cloudrudder.traces.spans import Spans


def fit(
    spans: Spans | Sequence[Spans],
    *,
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
        spans: A recording, or a list of them. The last stands for today.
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
            warns and its intervals widen. `recording.back_test` has the result.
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
    limits = LimitOptions(workers, connections, timeout, attempts)
    processors = HostOptions(cores, share, cpu_limit, nodes)

    def plain(recordings: Spans | Sequence[Spans]) -> Model:
        model = _fit(recordings, processors, limits, balancer, method, back_test=back_test)
        return model if cost is None and terms is None else model.replace(cost=cost, terms=terms)

    if not correct:
        return plain(spans)
    from cloudrudder.learning.needs import require_torch

    require_torch(option("correct", True))
    from cloudrudder.learning.validating import fit_corrected

    return fit_corrected(plain, spans, seed)


def _fit(
    spans: Spans | Sequence[Spans],
    processors: HostOptions,
    limits: LimitOptions,
    balancer: Balancers,
    method: str,
    *,
    back_test: bool,
) -> Model:
    traffic = usable_traffic(spans)
    survey = history = take_survey(thinned(traffic), limits)
    refuse_overload(survey)
    # Of a list, the caller has said which recording stands for today.
    today = 0 if isinstance(spans, Spans) else -1
    demand = find_demand(survey.as_arrived(traffic), survey, recording=today)
    given = processors.resolve(survey)
    hosts = estimate_hosts(survey, given)
    replicas = fit_replicas(survey, hosts)
    balancers = choose_balancers(survey, hosts.counts, balancer, detect=method == "auto")

    if method == "auto" and (deploy := last_deploy(survey.tree, replicas, demand.since)):
        demand = replace(demand, since=0.0, warnings=(deploy.warning, *demand.warnings))
        survey = survey.of_part(survey.traffic.onwards(deploy.time))
        history = survey if deploy.ends_history else history
        hosts = estimate_hosts(survey, given)
        replicas = fit_replicas(survey, hosts)

    outline = find_outline(survey, demand, balancers)
    # The work on four cores is recovered now, so that the model need not keep the recording.
    as_thesis = replace(outline, balancers={}), fit_replicas_as_thesis(survey, hosts)
    thesis = partial(assembled, *as_thesis, for_simulation=False)
    if method == "thesis":
        return Model(thesis())
    if method == "fluid":
        return Model(assembled(outline, replicas, for_simulation=False), thesis)
    estimate = _simulated(survey, history, outline, replicas, is_rough=False)

    if back_test and (cut := held_out_from(survey.traffic)):
        part = survey.of_part(survey.traffic.until(cut))
        asked = find_demand(part.as_arrived(part.traffic), part, recording=-1)
        outline = find_outline(part, asked, balancers)
        replicas = fit_replicas(part, estimate_hosts(part, given))
        earlier = _simulated(part, part, outline, replicas, is_rough=True)
        estimate = back_tested(estimate, earlier, survey, cut, is_paced=demand.is_paced)
    return Model(estimate, thesis)


def _simulated(
    survey: Survey, history: Survey, outline: Outline, replicas: FittedReplicas, *, is_rough: bool
) -> Estimate:
    """An estimate whose simulation follows recorded requests, and is scaled to what they took."""
    estimate = assembled(outline, replicas, for_simulation=True)
    replay = keep_replay(survey, outline.demand, estimate.application, replicas.stages)
    estimate = replace(estimate, replay=replay)
    return calibrated(estimate, survey, outline.demand, history, is_rough=is_rough)
