"""The model as users hold it."""

import math
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from cloudrudder.arrays import Floats
from cloudrudder.display import notebook_html
from cloudrudder.errors import InputError, listing, unknown_name
from cloudrudder.julia.files import generation, include
from cloudrudder.model.application.extensions import ByHolder
from cloudrudder.model.application.schema import describe_application, parse_application
from cloudrudder.model.application.what_if import Mix, Rate, Weights, resolve_rate, resolve_shares
from cloudrudder.model.engine.exchange import JuliaModel, as_objects, text_of_objects
from cloudrudder.model.fitted import julia_file
from cloudrudder.model.fitted.changes import (
    BY_NAME,
    ByName,
    Change,
    Changes,
    checked,
    noted,
    rebalanced,
    with_extensions,
    with_mix,
    with_traffic,
    without,
)
from cloudrudder.model.fitted.estimate import Estimate, Estimates, Recording
from cloudrudder.model.fitted.resizing import resized, resolve_copies
from cloudrudder.model.fitted.storage import read_model, write_model
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.model.predict.by_simulation import SimulatingPredictor
from cloudrudder.model.predict.gradient import Differentiator, Gradient, percentile_level
from cloudrudder.model.predict.methods import choose_method, require_fluid, require_simulator
from cloudrudder.model.predict.overview import model_blocks
from cloudrudder.model.predict.predict import predict, sweep_table
from cloudrudder.model.predict.prediction import Prediction, attach_estimate
from cloudrudder.model.predict.simulate import Arrivals, Experiment, Simulation, simulate
from cloudrudder.model.predict.trajectory import RateOverTime, Trajectory, follow
from cloudrudder.units import parse_number

if TYPE_CHECKING:
    import pandas as pd


class Model:
    """A queueing model of an application. Get one from `fit`, `load` or `Model.from_dict`.

    A model never changes, and pickles by its data. Its methods share these arguments:

    - `rate`: requests a second over all entries, or `"2x"` for twice the model's own. Where a
      method takes `changes`, it may be a mapping by entry, for another mix.
    - `weights`: by pool or replica. They are normalised within a service. If only some are named
      they are shares, and the others split the rest. Services not named keep their shares.
    - `cost`: the price of one request in flight, by service, pool or replica.
    - `changes`: the keywords of `Changes`, such as `replicas={"api": 3}` or `workers={"api": 8}`.
    - `method`: `"auto"` for the calibrated simulation, `"fluid"`, or `"thesis"` (the fluid model,
      fitted with four cores everywhere). Gradients and trajectories are always fluid. `"auto"`
      is the fluid model too where the model has terms or a learned correction.
    """

    def __init__(self, estimate: Estimate, thesis: Callable[[], Estimate] | None = None) -> None:
        """`thesis` fits by the thesis's method. It is called once, and only if that is needed."""
        self.estimate, self.application = estimate, estimate.application
        self._thesis = cache(thesis) if thesis else None
        self._predictors: dict[str, Predictor] = {}
        self._differentiators: dict[str, tuple[ByName, Differentiator]] = {}
        self._generation = generation()

    @classmethod
    def from_estimates(cls, estimates: Estimates) -> "Model":
        thesis = estimates.get("thesis")
        return cls(estimates["fluid"], (lambda: thesis) if thesis else None)

    def estimates(self) -> Estimates:
        """All that is stored."""
        return {"fluid": self.estimate} | ({"thesis": self._thesis()} if self._thesis else {})

    def with_estimate(self, estimate: Estimate) -> "Model":
        """The thesis's fit stays."""
        return Model(estimate, self._thesis)

    def predictor(self, method: str = "auto") -> Predictor:
        """What answers by this method, for settings that are already numbers."""
        if self._generation != generation():  # a file may have been included again
            self._predictors, self._differentiators, self._generation = {}, {}, generation()
        if method not in self._predictors:
            chosen, note = choose_method(self.estimate, method)
            estimate = self._thesis() if chosen == "thesis" and self._thesis else self.estimate
            self._predictors[method] = (
                SimulatingPredictor(estimate, note)
                if chosen == "simulation"
                else Predictor(estimate, chosen, note)
            )
        return self._predictors[method]

    def simulating_predictor(self) -> SimulatingPredictor:
        require_simulator(self.estimate)
        return cast(SimulatingPredictor, self.predictor())

    @classmethod
    def from_dict(cls, description: Mapping[str, Any]) -> "Model":
        """A model from the same tables that a TOML model holds."""
        return cls(Estimate(parse_application(description, "the model description")))

    def to_dict(self) -> dict[str, Any]:
        """The description that `from_dict` reads. It leaves out what the recording showed."""
        return describe_application(self.application, samples=False)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the whole model, or its description alone if `path` ends in `.toml`.

        As `NAME.julia.toml` it is whole, and Julia's `read_model` opens it without Python.
        It replaces only a model that cloudrudder wrote and nobody has edited, unless `force`.
        """
        write_model(path, self.estimates(), self._text_for_julia, force=force)

    def to_julia(self) -> JuliaModel:
        """The `network` and its `setting` as juliacall objects, with extensions and correction.

        Raises:
            SetupError: If PythonCall is not installed and Julia's registry is out of reach.
        """
        return as_objects(self._text_for_julia, self.application)

    @classmethod
    def from_julia(cls, network: Any, setting: Any = None) -> "Model":
        """A model from a network, at a setting or else at its own.

        One that came from `to_julia` stays a fitted model, with its calibration and intervals,
        for as long as it has the same replicas, endpoints and calls.
        """
        tables = tomllib.loads(text_of_objects(network, setting))
        return cls.from_estimates(julia_file.from_tables(tables, "the network from Julia"))

    def _text_for_julia(self) -> str:
        predictor = Predictor(self.estimate)
        return julia_file.to_text(self.estimates(), predictor.levelled(predictor.fluid.own).weights)

    @property
    def recording(self) -> Recording | None:
        """What the model was fitted to. None for one written by hand."""
        return self.estimate.recording

    def predict(
        self,
        rate: Rate | Mix = None,
        weights: Weights | None = None,
        *,
        method: str = "auto",
        **changes: Unpack[Changes],
    ) -> Prediction:
        """Latency, failures, utilisation and requests in flight in the long run."""
        model, rate = self.what_if(rate, changes)
        predictor = model.predictor(method)
        prediction = predict(predictor, predictor.fluid.setting(*model._resolve(rate, weights)))
        return attach_estimate(prediction, predictor.estimate)

    def simulate(
        self,
        rate: Rate | Mix = None,
        weights: Weights | None = None,
        *,
        requests: int | None = None,
        duration: float | str | None = None,
        arrivals: Arrivals = None,
        clients: int | None = None,
        think: float | str = 0,
        seed: int = 0,
        spans: str | os.PathLike[str] | None = None,
        force: bool = False,
        **changes: Unpack[Changes],
    ) -> Simulation:
        """Run the model request by request. Unlike `predict`, this is not scaled to the recording.

        Args:
            requests: How many to measure, after a warm-up. By default 200,000; 10,000 with `spans`.
            duration: Seconds to run for instead, from an empty start.
            arrivals: `"poisson"` or `"recorded"`; or a rate that changes, as a function of time,
                as pairs of seconds and a rate, or as a file of such pairs.
            clients: So many wait for each answer before they ask again, as in a load test. The
                rate is then a result.
            think: Their mean pause after an answer.
            spans: A file to write the requests' traces to, as OTLP JSON.
            force: Replace that file even if cloudrudder did not write it.
        """
        model, rate = self.what_if(rate, changes)
        experiment = Experiment(requests, duration, arrivals, clients, think, seed, spans, force)
        experiment.check(rate)
        predictor = model.simulating_predictor()
        setting = predictor.fluid.setting(*model._resolve(rate, weights))
        return simulate(predictor, setting, experiment)

    def cdf(
        self,
        times: ArrayLike,
        rate: Rate = None,
        weights: Weights | None = None,
        *,
        entry: str | None = None,
        method: str = "auto",
    ) -> Floats:
        """The fraction of requests that finish within each of `times` seconds."""
        predictor, seconds = self.predictor(method), np.array(times, float)
        if np.isnan(seconds).any():
            raise InputError("times: a value is NaN. Give seconds.")
        setting = predictor.fluid.setting(*self._resolve(rate, weights))
        predictor.require_stable(setting)
        number = predictor.entry_number(entry, "entry")
        return predictor.cdf(setting, number, seconds.ravel()).reshape(seconds.shape)

    def gradient(
        self,
        rate: Rate = None,
        weights: Weights | None = None,
        *,
        cost: ByName | None = None,
        percentile: float = 95,
        horizon: float | None = None,
        method: str = "auto",
        autodiff: str | None = None,
    ) -> Gradient:
        """The cost and one latency percentile, with their exact derivatives by weights and rate.

        With a `horizon` they are taken that many seconds after an empty start, by integrating the
        fluid equations. Otherwise they are those of the stationary point, and overload is an error.
        Without prices, the cost is the one that the model holds. `autodiff="ForwardDiff"`
        has that package take the derivatives, and installs it at first need.
        """
        if autodiff not in (None, "ForwardDiff"):
            raise unknown_name("autodiff", "package", autodiff, ["ForwardDiff"])
        level = percentile_level(percentile)
        predictor = self.predictor(method)
        priced, differentiator = self._differentiators.get(method, (None, None))
        if differentiator is None or priced != (cost or {}):
            require_fluid(predictor.estimate, "gradient")
            prices = self.application.names.prices(cost or {})
            differentiator = Differentiator(
                predictor, prices if cost or not self.application.has_cost else None
            )
            self._differentiators[method] = dict(cost or {}), differentiator
        seconds = math.inf if horizon is None else parse_number(horizon, "horizon")
        return differentiator(*self._resolve(rate, weights), level, seconds, autodiff)

    def trajectory(
        self,
        times: ArrayLike,
        rate: RateOverTime = None,
        weights: Weights | None = None,
        *,
        start: str = "empty",
        method: str = "auto",
        solver: Any = None,
    ) -> Trajectory:
        """Mean requests in flight at `times`, from an `"empty"` or `"stationary"` start.

        `rate` may also be one rate per time, held until the next, or a function of time, which is
        held over 2,000 equal steps. A `solver` of DifferentialEquations.jl, such as `"Rodas5P"` or
        a juliacall object, takes the place of the built-in one. It is installed at first need.
        """
        require_fluid(self.estimate, "trajectory")
        shares = resolve_shares(self.application, weights)
        return follow(self.predictor(method), times, rate, shares, start, solver)

    def sweep(
        self,
        rate: ArrayLike | None = None,
        weights: Mapping[str, ArrayLike] | None = None,
        *,
        cost: ByName | None = None,
        method: str = "auto",
    ) -> "pd.DataFrame":
        """A row for every combination of these rates and weights. Overload gives NaN."""
        prices = None if cost is None else self.application.names.prices(cost)
        return sweep_table(self.predictor(method), rate, weights or {}, prices)

    def replace(
        self,
        *,
        rate: Rate | Mix = None,
        weights: Weights | None = None,
        cost: ByHolder = None,
        correct: bool = True,
        **changes: Unpack[Changes],
    ) -> "Model":
        """A copy with another rate or mix, other weights, or any of the `Changes`.

        Extensions come from `cloudrudder.julia.include`. `cost` is one for all replicas, or a
        mapping by name in which None takes one away. `correct=False` drops a learned correction.
        """
        model, given = self, checked(changes)
        share, terms = given.get("share"), given.pop("terms", None)
        if not correct or any(one is not None for one in (share, cost, terms)):
            model = self._each(
                with_extensions(self.application, share, cost, terms, correct=correct)
            )
        if "without" in given:
            model = model._each(without(model.application, given["without"]))
        if "replicas" in given:
            capacities = model.predictor().capacities
            copies = resolve_copies(model.application, capacities, given["replicas"])
            model = model._each(partial(resized, copies=copies))
        if "balancer" in given:  # the thesis's method knows no balancers
            model = model.with_estimate(rebalanced(model.estimate, given["balancer"]))
        for keyword, resolve in BY_NAME.items():
            if keyword in given:
                model = model._each(resolve(model.application, given[keyword]))
        if isinstance(rate, Mapping):
            model = model._each(with_mix(model.application, rate))
            given["rate"], rate = rate, None
        return model._each(with_traffic(model.application, rate, weights))._each(noted(given))

    def what_if(self, rate: Rate | Mix, changes: Changes) -> tuple["Model", Rate]:
        """The model that a question is about, and the rate to ask it at.

        One rate for all entries needs no copy, so what this model has simulated is not lost.
        """
        if isinstance(rate, Mapping):
            return self.replace(rate=rate, **changes), None
        return self.replace(**changes) if checked(changes) else self, rate

    def _each(self, change: Change) -> "Model":
        thesis = self._thesis
        return Model(change(self.estimate), (lambda: change(thesis())) if thesis else None)

    def _resolve(self, rate: Rate, weights: Weights | None) -> tuple[float, list[float]]:
        return resolve_rate(self.application, rate), resolve_shares(self.application, weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.from_estimates, (self.estimates(),)

    def __repr__(self) -> str:
        application = self.application
        services = listing(
            f"{name} x{len(members)}" for name, members in application.names.services.items()
        )
        return f"<Model: {services}; {application.rate:.4g} requests a second>"

    def _repr_html_(self) -> str:
        warnings = self.recording.warnings if self.recording else ()
        return notebook_html(model_blocks(self.estimate), warnings)


def load(
    path: str | os.PathLike[str],
    *,
    extend: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
) -> Model:
    """Open a saved model, or one written by hand in TOML. No code from the file is run.

    A model only names its extensions. Include their Julia files yourself, or give them as `extend`.
    """
    model = Model.from_estimates(read_model(path))
    for file in [extend] if isinstance(extend, str | os.PathLike) else extend:
        include(file)
    return model
