"""The model as users hold it."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError, listing, unknown_name
from cloudrudder.model.describing import describe_application
from cloudrudder.model.estimate import Estimate, Estimates, Recording
from cloudrudder.model.gradients import Differentiator
from cloudrudder.model.parsing import parse_application
from cloudrudder.model.predictor import Predictor
from cloudrudder.model.results import Gradient, Prediction, Trajectory
from cloudrudder.model.setting import Rate, Weights, resolve_rate, resolve_shares
from cloudrudder.model.storage import read_model, write_model
from cloudrudder.model.sweeps import sweep_table
from cloudrudder.model.trajectories import RateOverTime, follow
from cloudrudder.units import parse_number

if TYPE_CHECKING:
    import pandas as pd

ByName = Mapping[str, float]
METHODS = ("auto", "fluid", "thesis")


class Model:
    """A queueing model of an application. Get one from `fit`, `load` or `Model.from_dict`.

    A model never changes, and pickles by its data. Its methods share these arguments:

    - `rate`: requests a second over all entries, or `"2x"` for twice the model's own.
    - `weights`: by pool or replica. They are normalised within a service. If only some are named
      they are shares, and the others split the rest. Services not named keep their shares.
    - `cost`: the price of one request in flight, by service, pool or replica.
    - `method`: `"fluid"`, `"thesis"` (fitted with four cores everywhere), or `"auto"`.
    """

    def __init__(self, estimates: Estimates) -> None:
        self._estimates, self._application = estimates, estimates["fluid"].application
        self._predictors: dict[str, Predictor] = {}
        self._differentiators: dict[str, Differentiator] = {}

    @classmethod
    def from_dict(cls, description: Mapping[str, Any]) -> "Model":
        """A model from the same tables that a TOML model holds."""
        return cls({"fluid": Estimate(parse_application(description, "the model description"))})

    def to_dict(self) -> dict[str, Any]:
        """The description that `from_dict` reads. It leaves out what the recording showed."""
        return describe_application(self._application, samples=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole model, or its description alone if `path` ends in `.toml`."""
        write_model(path, self._estimates)

    @property
    def recording(self) -> Recording | None:
        """What the model was fitted to. None for one written by hand."""
        return self._estimates["fluid"].recording

    def predict(
        self, rate: Rate = None, weights: Weights | None = None, *, method: str = "auto"
    ) -> Prediction:
        """Latency, utilisation and requests in flight in the long run."""
        return predictor_of(self, method).predict(*self._resolve(rate, weights))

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
        predictor, seconds = predictor_of(self, method), np.array(times, float)
        if np.isnan(seconds).any():
            raise InputError("times: a value is NaN. Give seconds.")
        setting = predictor.fluid.setting(*self._resolve(rate, weights))
        predictor.require_stable(setting)
        number = predictor.entry_number(entry, "entry")
        return 1 - predictor.fluid.survival(setting, number, seconds.ravel()).reshape(seconds.shape)

    def gradient(
        self,
        rate: Rate = None,
        weights: Weights | None = None,
        *,
        cost: ByName | None = None,
        percentile: float = 95,
        horizon: float | None = None,
        method: str = "auto",
    ) -> Gradient:
        """The cost and one latency percentile, with their exact derivatives by weights and rate.

        With a `horizon` they are taken that many seconds after an empty start, by integrating the
        fluid equations. Otherwise they are those of the stationary point, and overload is an error.
        """
        if not 0.1 <= percentile <= 99.99:
            raise InputError(
                f"percentile: {percentile} is out of range. Use 0.1 to 99.99, such as 95."
            )
        differentiator, prices = self._differentiators.get(method), cost or {}
        if differentiator is None or differentiator.cost != prices:
            differentiator = Differentiator(predictor_of(self, method), prices)
            self._differentiators[method] = differentiator
        seconds = math.inf if horizon is None else parse_number(horizon, "horizon")
        return differentiator(*self._resolve(rate, weights), percentile / 100, seconds)

    def trajectory(
        self,
        times: ArrayLike,
        rate: RateOverTime = None,
        weights: Weights | None = None,
        *,
        start: str = "empty",
        method: str = "auto",
    ) -> Trajectory:
        """Mean requests in flight at `times`, from an `"empty"` or `"stationary"` start.

        `rate` may also be one rate per time, held until the next, or a function of time, which is
        held over 2,000 equal steps.
        """
        shares = resolve_shares(self._application, weights)
        return follow(predictor_of(self, method), times, rate, shares, start)

    def sweep(
        self,
        rate: ArrayLike | None = None,
        weights: Mapping[str, ArrayLike] | None = None,
        *,
        cost: ByName | None = None,
        method: str = "auto",
    ) -> "pd.DataFrame":
        """A row for every combination of these rates and weights. Overload gives NaN."""
        prices = None if cost is None else self._application.names.prices(cost)
        return sweep_table(predictor_of(self, method), rate, weights or {}, prices)

    def replace(
        self,
        *,
        rate: Rate = None,
        weights: Weights | None = None,
        cores: ByName | None = None,
        speed: ByName | None = None,
    ) -> "Model":
        """A copy with other settings. `speed` is relative to the work as fitted or written."""
        new_rate, shares = self._resolve(rate, weights)
        names, scale = self._application.names, new_rate / self._application.rate
        changes: list[dict[str, Any]] = [{"weight": share} for share in shares]
        for replica, count in names.by_replica(cores or {}, "--cores", infinite=True).items():
            changes[replica] |= {"cores": count, "cores_source": "given"}
        for replica, factor in names.by_replica(speed or {}, "speed").items():
            changes[replica]["speed"] = factor

        return Model(
            {
                method: dataclasses.replace(
                    one, application=one.application.changed(scale, changes)
                )
                for method, one in self._estimates.items()
            }
        )

    def _resolve(self, rate: Rate, weights: Weights | None) -> tuple[float, list[float]]:
        return resolve_rate(self._application, rate), resolve_shares(self._application, weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._estimates,)

    def __repr__(self) -> str:
        application = self._application
        services = listing(
            f"{name} x{len(members)}" for name, members in application.names.services.items()
        )
        return f"<Model: {services}; {application.rate:.4g} requests a second>"


def load(path: str | os.PathLike[str]) -> Model:
    """Open a saved model, or one written by hand in TOML. No code from the file is run."""
    return Model(read_model(path))


def predictor_of(model: Model, method: str) -> Predictor:
    """The inside of a model, for the rest of the package."""
    if method not in METHODS:
        raise unknown_name("--method", "method", method, METHODS)
    method = "fluid" if method == "auto" else method
    if method not in model._predictors:
        estimate = model._estimates.get(method, model._estimates["fluid"])
        model._predictors[method] = Predictor(estimate, method)
    return model._predictors[method]
