"""A replica. Each field says what a description may give for it, and whether Julia gets it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta

from cloudrudder.julia.extensions import Extension, as_extension
from cloudrudder.model.application.place import Place
from cloudrudder.model.application.slots import Slots, SlotsSource, WrittenSlots
from cloudrudder.traces.spans import Whereabouts
from cloudrudder.validation import (
    AboveZero,
    AboveZeroOrInfinite,
    Read,
    ZeroOrMore,
    choice,
)

T = TypeVar("T")
CoresSource = Literal["given", "measured", "estimated", "sibling", "assumed"]
DISCIPLINES = ("ps", "fcfs", "sjf", "srpt")
NO_REQUEST = 0.002
"""The cores that Kubernetes counts for a container that requests none."""
_FAILING, _MOST_IDLE = 0.1, 0.9


def _key(
    default: T,
    write: Callable[[Any], Any] = lambda value: value,
    *,
    inherited: bool = False,
    to_julia: Callable[[Any], Any] | None = None,
) -> T:
    """A service may set an `inherited` key for all of its replicas."""
    metadata = {"write": write, "inherited": inherited, "to_julia": to_julia}
    return field(default_factory=lambda: default, metadata=metadata | {"default": default})


_Extension = Annotated[Extension, Read(lambda value, at: as_extension(value, str(at)))]
Terms = tuple[_Extension, ...]


def write_terms(terms: tuple[Extension, ...]) -> list[dict[str, Any]]:
    return [term.to_dict() for term in terms]


def _write_connections(by_peer: Mapping[str, Slots]) -> dict[str, Any]:
    return {peer: slots.described() for peer, slots in by_peer.items()}


def _where(holder: Place) -> dict[str, str]:
    table = holder.get("where", {}).table(*(one.name for one in fields(Whereabouts)))
    return {
        key: str(place.read(Annotated[int, Meta(ge=1, le=65535)]))
        if key.endswith("port") and not isinstance(place.value, str)
        else place.read(str)
        for key, place in table.items()
    }


@dataclass(frozen=True)
class Replica:
    service: str
    name: str
    pool: str = _key("")
    cores: AboveZeroOrInfinite = _key(
        1.0,
        lambda cores: "inf" if math.isinf(cores) else cores,  # JSON has no infinity
        inherited=True,
    )
    smoothing: Annotated[float, Meta(ge=1, le=100)] | None = _key(None, inherited=True)
    """None for the value that suits Poisson arrivals on this many cores."""
    weight: ZeroOrMore = _key(1.0)
    speed: AboveZero = _key(1.0, inherited=True)
    cores_source: CoresSource = _key("given")
    discipline: Annotated[str, choice("discipline", (*DISCIPLINES, "delay"))] = _key(
        "ps", inherited=True, to_julia=str
    )
    workers: WrittenSlots = _key(Slots(), Slots.described, inherited=True, to_julia=Slots.for_julia)
    """A request holds one while it is inside, its calls included."""
    connections: dict[str, WrittenSlots] = _key({}, _write_connections, inherited=True)
    """By peer: a service, or a dependency."""
    cpu_limit: Annotated[float, Meta(ge=0.001)] = _key(math.inf, inherited=True, to_julia=float)
    """Cores' worth in each 100 ms, after which it stalls."""
    cpu_limit_at_least: ZeroOrMore = _key(0.0)
    """Where none was given: the least that the recording allows it to be."""
    is_limit_measured: bool = _key(False)
    """Whether it is from metrics."""
    idle_cores: ZeroOrMore = _key(0.0)
    """What it uses without requests. The lower of `cores` and `cpu_limit` is without that."""
    cpu_request: AboveZero = _key(1.0, inherited=True, to_julia=float)
    """A full node is shared in proportion to these."""
    node: str = _key("", inherited=True)
    share: _Extension | None = _key(None, Extension.to_dict, inherited=True)
    cost: _Extension | None = _key(None, Extension.to_dict, inherited=True)
    terms: Terms = _key((), write_terms, inherited=True)
    where: Whereabouts = field(default_factory=Whereabouts)
    """Only exports read it."""
    refuses: Annotated[float, Meta(ge=0, le=1)] | None = _key(None)
    """The share of its requests that it refused, unlike its siblings. 0 if it was only too fast to
    be serving them, and None if it is like them."""

    @classmethod
    def read(cls, service: str, name: str, own: Place, of_service: Place) -> "Replica":
        own.table(*(key.name for key in _KEYS), "where")
        values = {}
        for key in _KEYS:
            holder = of_service if key.metadata["inherited"] and key.name not in own else own
            if key.name in holder:
                values[key.name] = holder[key.name].read(key.type)
        where = Whereabouts(**_where(of_service) | _where(own))
        replica = cls(service, name, where=where, **values)
        if replica.discipline == "delay":
            return replace(replica, discipline="ps", cores=math.inf)
        return replica

    def described(self) -> dict[str, Any]:
        """What `read` reads. Of the defaults, it has only the cores and the weight."""
        table = {
            key.name: key.metadata["write"](value)
            for key in _KEYS
            if (value := getattr(self, key.name)) != key.metadata["default"]
            or key.name in ("cores", "weight")
        }
        if where := {key: text for key, text in vars(self.where).items() if text}:
            table["where"] = where
        return table

    def for_julia(self) -> dict[str, Any]:
        """What `read_replica` reads in CloudRudder. A setting brings the rest with each call."""
        return {
            key.name: to_julia(getattr(self, key.name))
            for key in _KEYS
            if (to_julia := key.metadata["to_julia"])
        }

    @property
    def is_odd(self) -> bool:
        return self.refuses is not None

    @property
    def is_failing(self) -> bool:
        return (self.refuses or 0) >= _FAILING

    @property
    def cpu_limit_source(self) -> SlotsSource:
        if not self.cpu_limit_at_least:
            return "measured" if self.is_limit_measured else "given"
        return "assumed" if math.isinf(self.cpu_limit) else "estimated"

    def sizes(self, **whole: float) -> dict[str, float]:
        """Its fields, were its whole `cores`, `cpu_limit` or `idle_cores` these."""
        sizes = self.whole_sizes | {"idle_cores": self.idle_cores} | whole
        lower = "cpu_limit" if sizes["cpu_limit"] < sizes["cores"] else "cores"
        idle = min(sizes["idle_cores"], _MOST_IDLE * sizes[lower])
        return sizes | {lower: sizes[lower] - idle, "idle_cores": idle}

    @property
    def whole_sizes(self) -> dict[str, float]:
        """`cores` and `cpu_limit`, with what it uses when idle."""
        sizes = {"cores": self.cores, "cpu_limit": self.cpu_limit}
        sizes["cpu_limit" if self.cpu_limit < self.cores else "cores"] += self.idle_cores
        return sizes

    def whole_utilization(self, by_requests: float) -> float:
        """As the kernel would count it."""
        idle = self.idle_cores / min(self.whole_sizes.values())
        return by_requests * (1 - idle) + idle

    @property
    def is_guessed(self) -> bool:
        return self.cores_source in ("assumed", "sibling")


_KEYS = [key for key in fields(Replica) if key.metadata]
SERVICE_KEYS = ("where", *(key.name for key in _KEYS if key.metadata["inherited"]))
"""What a service may set for all of its replicas."""
