"""A controller's TOML file. docs/control.md describes every key."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from cloudrudder.control.serving import Listen, parse_listen
from cloudrudder.documents import check_version, parse_toml, read_bytes
from cloudrudder.errors import InputError, option
from cloudrudder.metrics.queries import Scope
from cloudrudder.metrics.recordings import MetricsOptions
from cloudrudder.model.application.call_policy import MOST_ATTEMPTS
from cloudrudder.model.application.slots import MOST_SLOTS
from cloudrudder.planning.search.costs import COST_BASES
from cloudrudder.planning.search.limits import AnyLimit, FailureLimit, parse_limits
from cloudrudder.proxies.live.scale import ScaleSettings
from cloudrudder.proxies.live.table import TargetSettings
from cloudrudder.remote import Server
from cloudrudder.traces.formats.dispatch import FORMATS
from cloudrudder.traces.formats.fields import check_fields
from cloudrudder.validation import (
    AboveZero,
    AboveZeroOrInfinite,
    Location,
    Read,
    Seconds,
    Table,
    ZeroOrMore,
    choice,
    convert,
    one_or_many,
)

FORMAT_VERSION = 1
POLICIES = ("trust-region", "thesis")
METHODS = ("auto", "fluid", "thesis")
_LARGEST_POST_MB = 140
"""The length of a larger frame begins with a byte that text may begin with."""
_READING_KEYS = (
    *("format", "log_format", "field", "group", "pool_by"),
    *("entry", "exclude", "sample_rate", "service"),
)

Config = str | os.PathLike[str] | Mapping[str, Any]
Prices = dict[str, ZeroOrMore]
_Texts = Annotated[tuple[str, ...], one_or_many(str)]
_Time = Annotated[float, Read(lambda value, at: convert(str(value), Seconds, at))]
"""With a unit, since a bare 5 could as well be minutes."""
_Listen = Annotated[Listen, Read(parse_listen)]
_Share = Annotated[float, Meta(ge=0.001, le=1)]


def _limit(value: Any, at: Location) -> AnyLimit:
    text = convert(value, str, at)
    try:
        return parse_limits(text)[0]
    except InputError as error:
        raise at.error(str(error).replace(option("slo", text), text, 1)) from error


def _slots(value: Any, at: Location) -> float:
    if math.isinf(convert(value, AboveZeroOrInfinite, at)):
        return math.inf
    return float(convert(value, Annotated[int, Meta(ge=1, le=MOST_SLOTS)], at))


def _path(value: Any, at: Location) -> Path:
    if not (text := convert(value, str, at)) or not text.isprintable():
        raise at.error(f"{text!r} is not a path. Give that of a file.")
    return Path(os.path.expanduser(text))  # noqa: PTH111


def _fields(value: Any, at: Location) -> dict[str, str]:
    fields = convert(value, dict[str, str], at)
    try:
        check_fields(fields)
    except InputError as error:
        raise at.error(str(error).partition(": ")[2]) from error
    return fields


class Safety(Table, frozen=True):
    max_step: Annotated[float, Meta(ge=0.02, le=1)] = 0.2
    min_share: Annotated[float, Meta(ge=0.001, le=0.5)] = 0.02
    min_requests: Annotated[int, Meta(ge=20, le=10**9)] = 200
    max_errors: _Share = 0.1
    max_split_error: _Share = 0.05
    stale_after: _Time | None = None
    ready_timeout: _Time = 300.0
    rollback: bool = True


class ThesisTuning(Table, frozen=True):
    """The thesis's own values are for a limit of 0.6 s. None scales them to the limit."""

    step_size: AboveZero = 0.5
    penalty: ZeroOrMore | None = None
    steepness: ZeroOrMore | None = None


class SourceSettings(Table, frozen=True):
    files: Annotated[tuple[Path, ...], one_or_many(Annotated[Path, Read(_path)])] = ()
    otlp: _Listen | None = None
    max_post_mb: Annotated[float, Meta(ge=0.001, le=256)] = 64
    max_window_mb: Annotated[float, Meta(ge=0.001, le=10**5)] = 512
    format: Annotated[str, choice("format", FORMATS)] | None = None
    log_format: str | None = None
    field: Annotated[dict[str, str], Read(_fields)] = msgspec.field(default_factory=dict)
    group: dict[str, _Texts] = msgspec.field(default_factory=dict)
    pool_by: str | None = None
    entry: _Texts = ()
    exclude: _Texts = ()
    sample_rate: Annotated[float, Meta(ge=1e-9, le=1)] | None = None
    service: _Texts = ()
    metrics: str | None = None
    namespace: _Texts = ()
    label: dict[str, _Texts] = msgspec.field(default_factory=dict)
    history: _Time = 0.0
    workload: dict[str, _Texts] = msgspec.field(default_factory=dict)

    @property
    def most_post_bytes(self) -> int:
        return round(min(self.max_post_mb, _LARGEST_POST_MB) * 2**20)

    @property
    def most_window_bytes(self) -> int:
        return round(self.max_window_mb * 2**20)

    @property
    def metrics_options(self) -> MetricsOptions:
        return MetricsOptions(self.metrics, self.namespace, self.label, self.history, self.workload)

    @property
    def reading(self) -> dict[str, Any]:
        """Keywords of `read_traces`."""
        return {key: getattr(self, key) for key in _READING_KEYS}


class Settings(Table, frozen=True):
    """What the loop needs, whether its system is real or simulated."""

    limits: Annotated[tuple[AnyLimit, ...], one_or_many(Annotated[AnyLimit, Read(_limit)])] = (
        msgspec.field(name="slo")
    )
    cost: Prices = msgspec.field(default_factory=dict)
    cost_per: Annotated[str, choice("basis", COST_BASES)] | None = None
    cores: dict[str, AboveZeroOrInfinite] = msgspec.field(default_factory=dict)
    workers: dict[str, Annotated[float, Read(_slots)]] = msgspec.field(default_factory=dict)
    connections: dict[str, Annotated[float, Read(_slots)]] = msgspec.field(default_factory=dict)
    timeout: dict[str, _Time] = msgspec.field(default_factory=dict)
    attempts: dict[str, Annotated[int, Meta(ge=1, le=MOST_ATTEMPTS)]] = msgspec.field(
        default_factory=dict
    )
    policy: Annotated[str, choice("policy", POLICIES)] = POLICIES[0]
    method: Annotated[str, choice("method", METHODS)] = "auto"
    confidence: Annotated[float, Meta(ge=0.5, le=0.999)] = 0.9
    window: _Time = 300.0
    settle: _Time = 0.0
    safety: Safety = Safety()
    thesis: ThesisTuning = ThesisTuning()

    @property
    def longest_cycle(self) -> float:
        """The most seconds that the loop waits between two renewals of its claims."""
        return self.safety.ready_timeout + self.settle + self.window


class Configuration(Settings, frozen=True, kw_only=True):
    """The whole file."""

    source: SourceSettings
    targets: tuple[TargetSettings, ...] = msgspec.field(name="target")
    journal: Annotated[Path, Read(_path)]
    metrics: _Listen | None = None
    format_version: float = FORMAT_VERSION


S = TypeVar("S", bound=Settings)


def read_configuration(config: Config, metrics: str | None = None) -> tuple[Configuration, Path]:
    """Also gives the folder that relative paths start from. `metrics` replaces the source's."""
    if isinstance(config, Mapping):
        tables, file, at = dict(config), Path("control"), Location("the controller's settings")
    else:
        file, at = Path(config), Location(os.fspath(config))
        tables = parse_toml(read_bytes(config), at.file)
    check_version(tables, FORMAT_VERSION, at.file)
    own = parse_settings({"journal": f"{file.stem}.journal"} | tables, Configuration, at)
    if not (own.source.files or own.source.otlp):
        raise (at / "source").error(
            'say where the data comes from: `files = ["PATH"]`, or `otlp = 4318`.'
        )
    _check_targets(own, at / "target")
    folder = file.absolute().parent
    files = tuple(folder / one for one in own.source.files)
    source = replace(own.source, files=files, metrics=metrics or own.source.metrics)
    _check_metrics(source, option("metrics") if metrics else str(at / "source" / "metrics"))
    return replace(own, source=source, journal=folder / own.journal), folder


def parse_settings(tables: Mapping[str, Any], kind: type[S], at: Location) -> S:
    own = convert(tables, kind, at)
    if "settle" not in tables:
        own = replace(own, settle=own.window / 10)
    if not own.limits:
        raise (at / "slo").error('there is no limit. Add one, such as "p95=550ms".')
    if len({limit.label for limit in own.limits}) < len(own.limits):
        raise (at / "slo").error("two limits are on the same figure. Keep one.")
    limits_failures = any(isinstance(limit, FailureLimit) for limit in own.limits)
    if limits_failures and (own.policy == "thesis" or own.method != "auto"):
        raise (at / "slo").error(
            "only the simulator knows what fails. Use the default policy and method."
        )
    if own.policy != "thesis":
        return own
    if len(own.limits) > 1 or own.limits[0].entry or own.cost_per not in (None, "in-flight"):
        raise at.error(
            "the thesis's policy takes one limit on all entries, such as p95=600ms, and "
            "prices in flight. Use the default policy for anything else."
        )
    methods = choice("method of the thesis's policy", ("thesis", "fluid"))
    return replace(own, method=methods.parse(tables.get("method", "thesis"), at / "method"))


def _check_metrics(source: SourceSettings, place: str) -> None:
    if source.metrics:
        Server("Prometheus", source.metrics, place)
        Scope.of(source.namespace, source.label)
    elif source.namespace or source.label or source.history or source.workload:
        raise InputError(
            f"{place}: it is missing, but other keys are about it. Give Prometheus's URL."
        )


def _check_targets(own: Configuration, at: Location) -> None:
    if not own.targets:
        raise at.error("there is none. Add a [[target]] table.")
    weighted = [one.service for one in own.targets if not isinstance(one, ScaleSettings)]
    scaled = [(one.service, one.pool) for one in own.targets if isinstance(one, ScaleSettings)]
    for number, target in enumerate(own.targets):
        place = at / number
        if not isinstance(target, ScaleSettings):
            if weighted.count(target.service) > 1:
                raise place.error(f"two targets set the weights of {target.service!r}. Keep one.")
        elif own.policy == "thesis":
            raise place.error("the thesis's policy does not scale. Use the default policy.")
        elif scaled.count((target.service, target.pool)) > 1 or (
            target.pool and (target.service, None) in scaled
        ):
            raise place.error(f"two targets scale the same part of {target.service!r}. Keep one.")
        elif target.service in weighted and not target.pool:
            raise place.error(
                f"the weights of {target.service!r} are steered too, so say which of its pools "
                "this workload is, with `pool`."
            )
