"""The kinds of query, as PromQL. What the user names is only ever a quoted string in them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from cloudrudder.errors import InputError, option
from cloudrudder.metrics.series import NO_NAME
from cloudrudder.traces.stores.store import as_literal
from cloudrudder.validation import Texts, as_tuple


@dataclass(frozen=True)
class Scope:
    """The part of a server's series that is wanted. With no namespaces, it is all of them."""

    namespaces: tuple[str, ...] = ()
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, namespace: Texts, label: Mapping[str, Texts] | None) -> "Scope":
        for name in label or {}:
            if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]*", name):
                raise InputError(
                    f"{option('label', key=name)}: a label's name has only letters, digits and _."
                )
        return cls(as_tuple(namespace), {k: as_tuple(v) for k, v in (label or {}).items()})


def _one_of(label: str, values: tuple[str, ...]) -> str:
    if len(values) == 1:
        return f"{label}={as_literal(values[0])}"
    return f"{label}=~{as_literal('|'.join(map(re.escape, values)))}"


@dataclass(frozen=True)
class Query:
    """A gauge: its highest value in each window."""

    metric: str
    by: tuple[str, ...]
    """The labels to keep. Of several scrapes of the same thing, only one counts."""
    where: tuple[str, ...] = ("",)
    """Matchers, of which a series needs any one."""
    namespace: str = "namespace"
    """The label that has it, if any does."""
    may_lack_namespace: bool = False

    dtype: ClassVar[type[np.floating[Any]]] = np.float32
    _function: ClassVar[str] = "max_over_time"

    def selectors(self, scope: Scope) -> list[str]:
        wanted = [_one_of(name, values) for name, values in scope.labels.items()]
        if namespaces := self._namespaces(scope):
            wanted.append(_one_of(self.namespace, namespaces))
        matchers = (",".join(filter(None, [own, *wanted])) for own in self.where)
        return [f"{self.metric}{{{own}}}" for own in matchers]

    def is_in(self, scope: Scope, labels: Mapping[str, str]) -> bool:
        """Whether `selectors` would have taken a series that was read with a wider scope."""
        namespaces = self._namespaces(scope)
        return not namespaces or labels.get(self.namespace, "") in namespaces

    def _namespaces(self, scope: Scope) -> tuple[str, ...]:
        if not (self.namespace and scope.namespaces):
            return ()
        return (*scope.namespaces, "") if self.may_lack_namespace else scope.namespaces

    def identity(self, labels: dict[str, str]) -> dict[str, str]:
        """Series that agree in these labels are scrapes of the same thing."""
        return labels

    def text(self, scope: Scope, seconds: float) -> str:
        """Each point looks back over so many seconds."""
        window = f"{round(1000 * seconds)}ms"
        ranges = (f"{self._function}({one}[{window}])" for one in self.selectors(scope))
        return f"max by ({','.join(self.by)}) ({self._added(' or '.join(ranges))})"

    def _added(self, series: str) -> str:
        return series


class Setting(Query):
    """A gauge that keeps all of its digits."""

    dtype = np.float64


class Constant(Setting):
    """What stays the same for as long as a pod lives. One point a day is enough."""

    _function = "last_over_time"


class Rate(Query):
    """A container's counter. `rate` comes first, since it repairs the resets that a sum hides."""

    _function = "rate"

    def _added(self, series: str) -> str:
        return f"sum without (cpu) ({series})"


@dataclass(frozen=True)
class RequestRate(Rate):
    """A counter of requests, added up over its statuses and paths, within each job that has it."""

    naming: tuple[str, ...] = ()
    """Labels of which the first with a value names the service. The others tell only of the job."""

    def identity(self, labels: dict[str, str]) -> dict[str, str]:
        named = [label for label in self.naming if labels.get(label, "") not in NO_NAME]
        unneeded = set(self.naming) - set(named[:1])
        return {label: text for label, text in labels.items() if label not in unneeded}

    def _added(self, series: str) -> str:
        labels = dict.fromkeys([*self.by, "job", "prometheus_replica"])
        return f"sum by ({','.join(labels)}) ({series})"
