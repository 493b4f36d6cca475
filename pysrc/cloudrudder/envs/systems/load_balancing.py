"""One service's load balancer, on any service model.

With `decide="weights"` a step is a window of time.

Observation: by pool or replica the shares, then the utilisations, then the mean requests present;
the rate over the model's own; and the latency figure over its limit.
Action: a number in -1..1 for each pool or replica. Its weight is that plus 1.
Reward: minus the mean cost, less `penalty` times the logarithm of any excess over the limit.

With `decide="request"` a step is a call to the service.

Observation: the calls under way at each replica, as the balancer counts them.
Action: the replica.
Reward: minus the cost until the next call, scaled so that its mean is the mean cost, less
`penalty` for each request that is late or dropped.

Episode end: truncated at `horizon`.
"""

import math
import os
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from cloudrudder.arrays import Ints
from cloudrudder.envs import system
from cloudrudder.envs.items import Items, in_lists
from cloudrudder.envs.settings import Amount, Count, Positive, setting
from cloudrudder.envs.system import OBSERVED, Baseline, Observed
from cloudrudder.errors import InputError, listing, unknown_name
from cloudrudder.model.application.balancer import ALGORITHMS
from cloudrudder.model.application.what_if import proportions, resolve_rate
from cloudrudder.model.examples import example
from cloudrudder.model.fitted.archive import from_archive, to_archive
from cloudrudder.model.model import Model, load
from cloudrudder.planning.search.limits import Limit, parse_limits
from cloudrudder.testbed import application as testbed
from cloudrudder.units import parse_duration, parse_number

_MOST_IN_A_WINDOW, _MOST_CORES = 10_000_000, 1000
_BY_WEIGHTS = {
    "steps": 100_000,
    "copies": 64,
    "rollout": 16,
    "discount": 0.3,
    "learning_rate": 0.003,
}
_BY_REQUEST = {
    "steps": 3_000_000,
    "copies": 256,
    "rollout": 64,
    "batch_size": 1024,
    "epochs": 3,
    "learning_rate": 0.003,
}
_SHARED = {
    "steps": 600_000,
    "copies": 64,
    "rollout": 32,
    "epochs": 3,
    "learning_rate": 0.003,
    "discount": 0.97,
    "shared": True,
    "hidden": (16,),
    "critic_hidden": (16, 16),
}


def _model(value: Any, place: str) -> Model:
    if isinstance(value, Model):
        return value
    if isinstance(value, np.ndarray):  # as a policy file holds it
        return Model.from_estimates(from_archive(value.tobytes(), place))
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{place}: give a model, its file, or example:NAME.")
    is_example = isinstance(value, str) and value.startswith("example:")
    return example(str(value)) if is_example else load(value)


def _seconds(value: Any, place: str) -> float:
    has_unit = isinstance(value, str) and value[-1:].isalpha()
    return parse_duration(value, place) if has_unit else parse_number(value, place)


@cache
def _own_model(decide: str) -> Model:
    if decide == "weights":
        return testbed.application_model(1, testbed.RATE, testbed.WEIGHTS)
    speeds = {f"s{i + 1}": 0.3 + 0.2 * i for i in range(10)}
    replicas = {name: {"speed": speed, "weight": speed} for name, speed in speeds.items()}
    rate = 0.8 * sum(speeds.values()) / 0.1
    servers = {"rate": rate, "discipline": "fcfs", "replicas": replicas, "steps": ["100ms"]}
    return Model.from_dict({"services": {"servers": servers}})


@dataclass(frozen=True)
class Choices:
    choices: Annotated[int, Meta(ge=1, le=1000)] = setting(
        2, "Replicas that are drawn and compared"
    )


@dataclass(frozen=True)
class Scaling:
    exponent: Annotated[float, Meta(ge=0, le=10)] = setting(0.5, "Of a replica's capacity")
    offset: Amount = setting(1.0, "Added to its calls")


@dataclass(frozen=True, eq=False)
class Settings(system.Settings):
    decide: Literal["weights", "request"] = setting("weights", "What a step chooses for")
    model: Model | None = setting(
        None,
        "A model, its file or example:NAME. Else the testbed's, or ten servers by request",
        read=_model,
        store=lambda model: np.frombuffer(to_archive(model.estimates()), np.uint8),
    )
    service: str | None = setting(None, "Whose balancer is steered, if several have one")
    cost: dict[str, Amount] | None = setting(
        None, "Prices of a request in flight, such as {b1 = 3, b2 = 1}. Else 1 everywhere"
    )
    slo: str | None = setting(None, "A latency limit, such as p95=600ms")
    penalty: Amount = setting(20.0, "For exceeding the limit")
    rate: Positive | str | None = setting(None, "Requests a second, or 2x for twice the model's")
    load: tuple[Positive, Positive] | None = setting(
        None, "The range of a factor on the rate, which is drawn anew every `spell`"
    )
    spell: float = setting(600.0, "Seconds for which a load lasts", read=_seconds)
    window: float = setting(60.0, "Seconds between new weights", read=_seconds)
    balancer: str | None = setting(
        None, "The algorithm that is given the weights. Else the model's"
    )
    most_open: Annotated[int, Meta(ge=1, le=100_000)] = setting(
        1000, "Requests under way at once. Further ones are dropped"
    )
    keeps_traces: bool = setting(False, "For the baseline `controller`, which takes them out")
    observe: Observed = setting("plain", OBSERVED)
    horizon: Count | None = setting(None, "Steps in an episode: 40 windows, or 5,000 calls")

    def __post_init__(self) -> None:
        if self.observe == "features" and self.decide != "request":
            raise InputError("LoadBalancing: observe=features needs decide=request.")
        if self.load and self.load[0] > self.load[1]:
            raise InputError("LoadBalancing, load: give the low factor and then the high one.")
        if self.slo and not isinstance(parse_limits(self.slo)[0], Limit):
            raise InputError(
                "LoadBalancing, slo: give a limit on latency, such as p95=600ms. Requests that "
                "fail count as late."
            )
        if self.slo and parse_limits(self.slo)[0].entry:
            raise InputError(
                "LoadBalancing, slo: the limit is for all entries. Leave out the name."
            )

    @cached_property
    def steered(self) -> tuple[Model, str]:
        """The model, with any other balancer, and the service whose balancer that is."""
        model = self.model or _own_model(self.decide)
        service = self._service_of(model)
        if self.balancer:
            model = model.replace(balancer={service: self.balancer})
        return model, service

    def _service_of(self, model: Model) -> str:
        application = model.application
        names = application.names
        groups = names.targets if self.decide == "weights" else names.services
        known = [name for name, own in groups.items() if len(own) > 1 and application.visits[name]]
        if not known:
            raise InputError("LoadBalancing: no service of the model has a choice of replicas.")
        if self.service is None and len(known) > 1:
            raise InputError(f"LoadBalancing: set service to one of {listing(known, 12)}.")
        if self.service not in (None, *known):
            raise unknown_name("LoadBalancing", "service with a choice", self.service, known)
        return self.service or known[0]

    @property
    def _is_testbed(self) -> bool:
        """The thesis's application comes with its prices, its limit and a moving load."""
        return self.model is None and self.decide == "weights"

    @property
    def prices(self) -> dict[str, float] | None:
        return testbed.PRICES if self.cost is None and self._is_testbed else self.cost

    @property
    def limits(self) -> tuple[Limit, ...]:
        slo = f"p95={testbed.P95_LIMIT}s" if self.slo is None and self._is_testbed else self.slo
        return tuple(one for one in parse_limits(slo) if isinstance(one, Limit)) if slo else ()

    def arguments(self) -> dict[str, Any]:
        (model, service), by_call = self.steered, self.decide == "request"
        predictor = model.simulating_predictor()
        application, names = predictor.application, predictor.application.names
        members, places = names.services[service], {}
        for pool, group in enumerate(names.targets[service].values(), 1):
            for member, part in zip(group, proportions(application.shares, group), strict=True):
                places[member] = pool, part
        rate = resolve_rate(application, self.rate)
        lightest, heaviest = self.load or ((0.7, 1.5) if self._is_testbed else (1.0, 1.0))
        if heaviest * rate * self.window > _MOST_IN_A_WINDOW or lightest * rate * self.spell < 0.01:
            raise InputError(
                f"LoadBalancing: at {rate:g} requests a second, a window would have over "
                f"{_MOST_IN_A_WINDOW:,} or a spell hardly any. Change the rate, window or spell."
            )
        return self.pick("window", "penalty", "spell", "most_open", "keeps_traces") | {
            "simulator": predictor.simulator.handle,
            "service": list(names.services).index(service) + 1,
            "setting": predictor.fluid.setting(rate, application.shares).packed(),
            "pools": np.array([places[member][0] for member in members]),
            "parts": np.array([places[member][1] for member in members]),
            "labels": [names.labels[member] for member in members],
            "prices": names.prices(self.prices) if self.prices else np.ones(len(names.labels)),
            "calls_per_request": float(application.visits[service]),
            "gaps": predictor.usual_gaps(rate),
            "by_call": by_call,
            "has_features": self.observe == "features",
            "limit": self.limits[0].seconds if self.limits else math.inf,
            "level": self.limits[0].level if self.limits else 0.95,
            "lightest": lightest,
            "heaviest": heaviest,
            "horizon": self.horizon or (5000 if by_call else 40),
        }

    def like_parts(self) -> Items:
        """A replica is told by its pace and its price against the others', and by its cores."""
        model, service = self.steered
        predictor, names = model.simulating_predictor(), model.application.names
        prices = names.prices(self.prices) if self.prices else np.ones(len(names.labels))
        groups = [[one] for one in names.services[service]]
        if self.decide == "weights":
            groups = [list(own) for own in names.targets[service].values()]
        cores = np.minimum(predictor.fluid.own.cores, _MOST_CORES)
        rows = [[predictor.capacities[g].sum(), prices[g].mean(), cores[g].mean()] for g in groups]
        capacity, price, size = np.array(rows).T
        constants = [np.log(capacity / capacity.mean()), price / (price.mean() or 1), np.log(size)]
        seen = in_lists(len(groups), 3 if self.decide == "weights" else 1)
        return Items(seen, in_lists(len(groups), 1), np.column_stack(constants))

    def feature_owners(self) -> Ints | None:
        model, service = self.steered
        replicas = len(model.application.names.services[service])
        return in_lists(replicas, 1) if self.observe == "features" else None

    def baselines(self) -> dict[str, Baseline]:
        (model, service), found = self.steered, {}
        present = model.application.balancer(service).algorithm
        if self.decide == "request":
            found["shortest-delay"] = Baseline(
                "Where queue, cores and speed promise the soonest answer"
            )
            found["scaled-queue"] = Baseline(
                "The least (calls + 1) / sqrt(capacity)", parameters=Scaling()
            )
        for algorithm in reversed(ALGORITHMS):
            name = "weighted-random" if algorithm == "random" else algorithm
            found[name] = Baseline(f"The balancer {algorithm}")
            if self.decide == "weights":
                needed = {} if algorithm == present else {"balancer": algorithm}
                found[name] = replace(found[name], native="steady", settings=needed)
            elif name == "power-of-2":
                found[name] = replace(found[name], parameters=Choices())
        found["controller"] = Baseline(
            "The default policy of `cloudrudder control`, on the traces of each window",
            player="cloudrudder.envs.controller:ControllerPlayer",
            settings={"keeps_traces": True},
        )
        return found

    def tuning(self) -> dict[str, dict[str, Any]]:
        own = _BY_REQUEST if self.decide == "request" else _BY_WEIGHTS
        return {"mixed-ppo": _SHARED if self.decide == "request" else own, "ppo": own}

    def variant(self) -> str | None:
        return self.decide if self.model is None or self.decide == "request" else None


SYSTEM = system.System(
    "LoadBalancing",
    "Weights or per-request dispatch on a service model (thesis 2, 8)",
    Settings(),
    changeable=("rate", "load", "cost", "slo", "penalty"),
    family="services",
)
