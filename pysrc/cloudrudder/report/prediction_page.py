"""What the page of a prediction shows."""

from typing import Any

from cloudrudder.display import duration, number
from cloudrudder.errors import listing
from cloudrudder.model.application.what_if import resolve_shares
from cloudrudder.model.engine.answers import ALL_ENTRIES
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.model import Model
from cloudrudder.model.predict.prediction import Prediction, can_fail, percentage
from cloudrudder.report.basis import load_text, model_basis
from cloudrudder.report.call_graph import CallGraph
from cloudrudder.report.charts import predicted_chart
from cloudrudder.report.distributions import (
    DRAWN_LEVELS,
    measured_percentiles,
    predicted_percentiles,
)
from cloudrudder.report.figures import Drawings
from cloudrudder.report.headline import KeyFigure
from cloudrudder.report.history import history_section
from cloudrudder.report.intervals import latency
from cloudrudder.report.rate_charts import RateCharts
from cloudrudder.report.rates import RateCurves, against_rate
from cloudrudder.report.tables import latency_table
from cloudrudder.report.usage import Usage

_LEVEL = 0.95


def prediction_contents(prediction: Prediction, estimate: Estimate) -> dict[str, Any]:
    method = "auto" if prediction.method == "simulation" else prediction.method
    predictor, application = Model(estimate).predictor(method), estimate.application
    shares = resolve_shares(application, prediction.weights)
    setting, drawings = predictor.fluid.setting(prediction.rate, shares), Drawings()

    predicted = predicted_percentiles(predictor, setting, ALL_ENTRIES, DRAWN_LEVELS)
    measured = measured_percentiles(estimate, ALL_ENTRIES)
    curves = against_rate(predictor, setting, [(ALL_ENTRIES, _LEVEL)], [prediction.rate])
    by_rate = RateCharts(curves, {"this rate": prediction.rate}, curves.stable_up_to)
    load = [by_rate.latency("p95", 0)]
    if curves.has_failures:
        load.append(by_rate.failed("Failed share", ALL_ENTRIES))
    usage = Usage.of({"busy": (predictor, prediction)})
    return {
        "prediction": prediction,
        "load_text": load_text(application, prediction),
        "headline": _headline(prediction),
        "what_if": prediction.changes,
        "warnings": prediction.warnings,
        "key_figures": _key_figures(prediction, usage, curves),
        "figures": latency_table(prediction),
        "latency": drawings.charts([predicted_chart(predicted, measured)] if predicted else []),
        "is_measured": measured is not None,
        "usage": usage,
        "call_graph": drawings.call_graph(CallGraph(application, {"at this rate": prediction})),
        "load": drawings.charts(load),
        "curves": curves,
        "history": history_section(estimate.recording, drawings),
        "basis": model_basis(estimate, prediction),
    }


def _headline(prediction: Prediction) -> str:
    rate = f"{number(prediction.rate)} requests a second"
    if not prediction.latency:
        where = f": {listing(prediction.overloaded, 3)}" if prediction.overloaded else ""
        return f"Overloaded at {rate}{where}"
    if prediction.failed > 1 - _LEVEL:
        return f"At {rate}, {percentage(prediction.failed)} of them fail"
    p95 = duration(prediction.latency.p95).replace(" ", "\N{NO-BREAK SPACE}")
    return f"At {rate}, the p95 is {p95}"


def _key_figures(prediction: Prediction, usage: Usage, curves: RateCurves) -> list[KeyFigure]:
    figures = []
    for name in ("p50", "p95") if prediction.stable else ():
        own = latency(prediction, name)
        figures.append(KeyFigure(name, duration(own.value), [], interval=own.span(duration)))
    if can_fail(prediction):
        share, is_bad = percentage(prediction.failed), prediction.failed > 1 - _LEVEL
        most = curves.failed[curves.rates.searchsorted(prediction.rate), 1, ALL_ENTRIES]
        span = f"up to {percentage(most)}" if most > 1.1 * prediction.failed else ""
        figures.append(KeyFigure("Failed", share, ["of requests"], is_bad, span))
    if busiest := next((row.resource for row in usage.rows if not row.resource.is_assumed), None):
        details = [busiest.name]
        figures.append(KeyFigure("Busiest", f"{busiest.level:.0%}", details, busiest.level >= 1))
    return figures
