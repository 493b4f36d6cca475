"""`predict` and `sweep`: from answers to the predictions that users see."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from itertools import product
from math import nan
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cloudrudder.arrays import Floats
from cloudrudder.model.application.what_if import balancer_weights, resolve_rate, resolve_shares
from cloudrudder.model.engine.answers import ALL_ENTRIES, FIGURES, MEAN, Answers, standard_questions
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.predict.assumed_limits import assumed_limits
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.model.predict.prediction import (
    EntryPrediction,
    LatencyInterval,
    NodePrediction,
    Prediction,
    ReplicaPrediction,
    SlotsPrediction,
    timeouts_of,
)
from cloudrudder.model.predict.warnings import prediction_warnings, processor_utilization, said_once
from cloudrudder.traces.requests.entries import entry_name
from cloudrudder.traces.requests.latency import Latency

if TYPE_CHECKING:
    import pandas as pd

_WORTH_SIMULATING, _WORTH_SETTLING = 1.001, 1.1


def predict(predictor: Predictor, setting: Setting, *, interval: bool = True) -> Prediction:
    questions = standard_questions(len(predictor.application.entries))
    answers = predictor.answer(setting, questions)
    if not interval:
        return as_prediction(predictor, setting, answers, None)
    if answers.is_stable:
        return as_prediction(
            predictor, setting, answers, predictor.interval(setting, questions, answers)
        )
    # Where the core counts are a guess, so is the overload. The roomiest fits give a low end.
    drawn = sorted(predictor.redrawn(setting), key=lambda other: predictor.loads(other).peak)
    low = predictor.answer(drawn[1], questions) if len(drawn) > 1 else answers
    bounds = np.array([low.values, answers.values]) if low.is_stable else None
    prediction = as_prediction(predictor, setting, answers, bounds)
    if not (relief := predictor.relief(setting)):
        return prediction
    relieved = predict(predictor, relief.setting).entries
    entries = {
        name: relieved[name] if number in relief.spared else entry
        for number, (name, entry) in enumerate(prediction.entries.items(), 1)
    }
    return replace(prediction, entries=entries)


def as_prediction(
    predictor: Predictor,
    setting: Setting,
    answers: Answers,
    bounds: Floats | None,
    *,
    has_cautious_end: bool = True,
) -> Prediction:
    """`answers` and the two rows of `bounds` are for the standard questions."""
    application, rate, stable = predictor.application, setting.rate, answers.is_stable
    labels, entries = application.names.labels, application.entries
    rows = answers.values.reshape(-1, len(FIGURES)).tolist()
    latencies = [Latency(*row) if stable else None for row in rows]
    intervals: list[LatencyInterval | None] = [None] * len(rows)
    if bounds is not None:
        pairs = bounds.T.reshape(-1, len(FIGURES), 2).tolist()
        intervals = [LatencyInterval(*((low, high) for low, high in row)) for row in pairs]
    shares, utilization, in_flight = (
        column.tolist() for column in (answers.shares, answers.utilization, answers.in_flight)
    )
    loads = predictor.loads(setting) if application.semaphores or application.nodes else None
    processors = processor_utilization(answers, loads).tolist()
    is_cautious = has_cautious_end and stable and bounds is not None
    assumed = _assumed(predictor, setting) if is_cautious else []
    warnings = prediction_warnings(
        predictor.estimate,
        rate,
        answers,
        bounds,
        loads,
        assumed,
        is_simulated=predictor.is_simulated,
    )
    if predictor.note:
        warnings.append(predictor.note)
    cost = None
    if application.has_cost:
        cost = float(predictor.held_costs(setting, answers).values.sum()) if stable else np.inf
    failed = predictor.failed_shares(setting, answers).tolist()
    slots = tuple(
        SlotsPrediction(one.name, one.kind, int(one.slots.size), one.slots.source, level)
        for one, level in zip(application.semaphores, answers.slots.tolist(), strict=True)
    )
    nodes = tuple(
        NodePrediction(name, cores, application.node_source(name), float(loads.nodes[i]))
        for i, (name, cores) in enumerate(application.nodes.items())
        if loads
    )
    overloaded = [labels[i] for i in np.flatnonzero(np.isinf(in_flight))]
    overloaded += [one.name for one in slots if one.kind == "dependency" and one.utilization >= 1]
    overloaded += [one.name for one in nodes if one.utilization >= 1 and not stable]
    return Prediction(
        latency=latencies[0],
        latency_interval=intervals[0],
        failed=failed[0],
        stable=stable,
        overloaded=tuple(overloaded),
        rate=rate,
        weights=balancer_weights(application, setting.weights.tolist()),
        balancers={
            service: application.balancer(service).algorithm
            for service, members in application.names.services.items()
            if len(members) > 1
        },
        replicas={
            labels[i]: ReplicaPrediction(
                service=replica.service,
                pool=replica.pool or None,
                share=shares[i],
                rate=rate * application.visits[replica.service] * shares[i],
                utilization=max(utilization[i], replica.whole_utilization(processors[i]))
                if replica.idle_cores
                else utilization[i],
                in_flight=in_flight[i],
                cores=replica.whole_sizes["cores"],
                cores_source=replica.cores_source,
                workers=replica.workers.size,
                workers_source=replica.workers.source,
                processor_utilization=replica.whole_utilization(processors[i]),
                cpu_limit=replica.whole_sizes["cpu_limit"],
                cpu_limit_source=replica.cpu_limit_source,
                node=replica.node or None,
                refuses=replica.refuses,
            )
            for i, replica in enumerate(application.replicas)
        },
        slots=slots,
        nodes=nodes,
        timeouts=timeouts_of(application),
        in_transit=answers.in_transit,
        entries={
            entry_name(*key): EntryPrediction(
                rate * application.endpoints[key].rate / application.rate,
                latencies[row],
                intervals[row],
                failed[row],
            )
            for row, key in enumerate(entries, len(entries) > 1)
        },
        background_share=application.background_share,
        cost=cost,
        states=dict(zip(predictor.fluid.state_names, answers.states.tolist(), strict=True)),
        method=predictor.method,
        extensions=predictor.extensions,
        changes=application.changes,
        warnings=said_once(warnings),
    )


def _assumed(predictor: Predictor, setting: Setting) -> list[str]:
    """The sentence on limits that are only assumed, if they would raise the latency much."""
    if (cautious := predictor.cautious) is predictor:
        return []
    own, theirs = (
        one.fluid_answer(setting, [(ALL_ENTRIES, MEAN)]).values[0] for one in (predictor, cautious)
    )
    if theirs <= _WORTH_SIMULATING * own:
        return []
    own, theirs = (
        one.answer(setting, [(ALL_ENTRIES, 0.95)]).values[0] for one in (predictor, cautious)
    )
    if theirs <= _WORTH_SETTLING * own:
        return []
    return assumed_limits(predictor.application, cautious.loads(setting))


def sweep_table(
    predictor: Predictor,
    rate: ArrayLike | None,
    weights: Mapping[str, ArrayLike],
    prices: Floats | None,
) -> "pd.DataFrame":
    import pandas as pd

    application, rows = predictor.application, []
    axes = [
        np.atleast_1d(np.array(values, object)).tolist() for values in (rate, *weights.values())
    ]
    for one_rate, *values in product(*axes):
        chosen = dict(zip(weights, values, strict=True))
        shares = resolve_shares(application, chosen)
        setting = predictor.fluid.setting(resolve_rate(application, one_rate), shares)
        prediction = predict(predictor, setting, interval=False)
        row = {"rate": prediction.rate}
        row |= {f"weight.{name}": value for name, value in chosen.items()}
        row |= {"stable": prediction.stable, "failed": prediction.failed}
        row |= asdict(prediction.latency or Latency(nan, nan, nan, nan))
        if prices is not None:
            in_flight = [replica.in_flight for replica in prediction.replicas.values()]
            row["cost"] = float(prices @ in_flight) if prediction.stable else nan
        elif prediction.cost is not None:
            row["cost"] = prediction.cost if prediction.stable else nan
        for name, replica in prediction.replicas.items():
            row[f"utilization.{name}"] = replica.utilization
            row[f"in_flight.{name}"] = replica.in_flight
        rows.append(row)
    return pd.DataFrame(rows)
