"""A network's tables with the user's own names, and from those the tables of a TOML model."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from cloudrudder.errors import InputError
from cloudrudder.julia.extensions import as_extension
from cloudrudder.model.application.call_policy import CallPolicy
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.application.extensions import attachments
from cloudrudder.model.application.slots import Slots
from cloudrudder.model.engine.fluid import own_setting
from cloudrudder.model.engine.network import Description, Naming

Table = dict[str, Any]

_REPLICA_KEYS = ("cores", "smoothing", "speed", "discipline", "cpu_limit", "cpu_request", "node")
_ABSENT: Any = object()


def _replica_names(application: Application) -> list[str]:
    """As results have them, unless that would also mean a service with other replicas or links."""
    services, ends = application.names.services, set[tuple[str, str | None]]()
    for link in application.links:
        ends |= {link.caller, link.callee}
    names, taken = [], {*services, *application.names.labels}
    for i, (name, one) in enumerate(
        zip(application.names.labels, application.replicas, strict=True)
    ):
        is_linked_twice = {(one.service, None), (one.service, one.name)} <= ends
        if name in services and (services[name] != (i,) or is_linked_twice):
            name = f"{one.service}/{one.name}"
            while name in taken:
                name += "'"
        names.append(name)
    return names


def named_tables(application: Application) -> Table:
    """With the whole setting, the samples and the extensions, so that they need nothing else."""
    names = _replica_names(application)
    description = Description(application, Naming.real(application, names))
    tables, setting = description.tables(), own_setting(application)
    for i, replica in enumerate(one for own in tables["services"] for one in own["replicas"]):
        replica |= {key: getattr(setting, key)[i].item() for key in ("cores", "smoothing", "speed")}
        replica["weight"] = setting.weights[i].item()
    extensions = [
        {"type": one.extension.name, "role": one.kind, "fields": one.extension.fields}
        | (
            {"holder": one.holder if one.replica is None else names[one.replica]}
            if one.holder
            else {}
        )
        for one in attachments(application)
    ]
    return tables | {
        "samples": np.concatenate(description.samples).tolist(),
        "extensions": extensions,
    }


def outline(tables: Table) -> list[Any]:
    """What a recording's replayed requests and calibration refer to by position."""

    def step(one: Table) -> list[Any]:
        calls = [(c["peer"], c.get("endpoint"), list(c["counts"])) for c in one.get("calls", ())]
        return [one.get("mode"), *calls]

    return [
        [(one["peer"], one["endpoint"], one["background"]) for one in tables["arrivals"]],
        *(
            (
                own["name"],
                [one["name"] for one in own["replicas"]],
                own["balancer"]["pools"],
                [(one["name"], list(map(step, one["steps"]))) for one in own["endpoints"]],
            )
            for own in tables["services"]
        ),
    ]


class _Parts(dict[str, Any]):
    """A table whose keys change one by one. Any other is replaced whole."""


class _Time(dict[str, Any]):
    """It compares, although its samples are an array."""

    def __eq__(self, other: object) -> bool:
        is_like = isinstance(other, _Time) and self.keys() == other.keys()
        return is_like and all(np.array_equal(self[key], other[key]) for key in self)  # type: ignore[index]


def merged(base: Any, old: Any, new: Any) -> Any:
    """`base`, with the differences from `old` to `new`. Those two come from `as_written`."""
    if old == new:
        return base
    if isinstance(new, _Parts) and isinstance(old, _Parts) and isinstance(base, dict):
        parts = {
            key: merged(*(one.get(key, _ABSENT) for one in (base, old, new)))
            for key in base | old | new
        }
        return {key: part for key, part in parts.items() if part is not _ABSENT}
    lists = [one for one in (base, old, new) if isinstance(one, list)]
    if len(lists) == 3 and len(base) == len(old) == len(new):
        return list(map(merged, base, old, new))
    return new


def as_written(
    tables: Table, place: str, origin: Application | None = None, *, with_weights: bool = False
) -> Table:
    """What `parse_application` reads. The replicas of an `origin` get their own names back."""
    return _Writer(tables, place, origin, with_weights).written()


class _Writer:
    def __init__(
        self, tables: Table, place: str, origin: Application | None, with_weights: bool
    ) -> None:
        self._tables, self._place = tables, place
        self._keys = (*_REPLICA_KEYS, "weight") if with_weights else _REPLICA_KEYS
        self._samples = np.array(tables["samples"], float)
        names = [one.name for one in origin.replicas] if origin else []
        self._own = dict(zip(_replica_names(origin) if origin else (), names, strict=True))
        self._service_of = {
            one["name"]: own["name"] for own in tables["services"] for one in own["replicas"]
        }

    def written(self) -> Table:
        tables = self._tables
        self._services = services = _Parts(
            {own["name"]: self._service(own) for own in tables["services"]}
        )
        for arrival in tables["arrivals"]:
            service = services[arrival["peer"]]
            endpoint = service["endpoints"][arrival["endpoint"]]
            key = "background_rate" if arrival["background"] else "rate"
            endpoint[key] = endpoint.get(key, 0) + arrival["rate"]
            self._note_policy(service, "clients", arrival, f"clients of {arrival['peer']}")
        links = [
            {
                "from": self._end(one["from"]),
                "to": self._end(one["to"]),
                "delay": self._time(one["delay"]),
            }
            for one in tables["links"]
        ]
        written = _Parts(
            services=services,
            links=links,
            dependencies=_Parts(
                {one["peer"]: {"slots": _slots(one)} for one in tables["dependencies"]}
            ),
            nodes=_Parts({one["name"]: {"cores": one["cores"]} for one in tables["nodes"]}),
            terms=[],
        )
        for extension in tables["extensions"]:
            self._attach(written, extension)
        return written

    def _service(self, own: Table) -> Table:
        balancer, replicas, policies = own["balancer"], _Parts(), _Parts()
        for i, one in enumerate(own["replicas"]):
            replicas[self._name(one["name"])] = _Parts(
                {key: one[key] for key in self._keys},
                pool=f"pool {balancer['pools'][i]}" if balancer["pools"] else "",
                workers=_slots(one["workers"]),
                connections=_Parts({slots["peer"]: _slots(slots) for slots in one["connections"]}),
                terms=[],
            )
        endpoints = _Parts()
        for one in own["endpoints"]:
            endpoints[one["name"]] = _Parts(steps=list(map(self._step, one["steps"])))
            for call in (call for step in one["steps"] for call in step.get("calls", ())):
                whose = f"calls from {own['name']} to {call['peer']}"
                self._note_policy(policies, call["peer"], call, whose)
        algorithm = balancer["rule"].replace("of-d", f"of-{balancer['choices']}")
        chosen = {key: balancer[key] for key in ("per_caller", "between_pools")}
        return _Parts(
            replicas=replicas,
            endpoints=endpoints,
            balancer=chosen | {"algorithm": algorithm},
            calls=policies,
        )

    def _note_policy(self, policies: Table, key: str, holder: Table, whose: str) -> None:
        given = holder.get("policy", {})
        known = {key: given[key] for key in given.keys() - {"source", "may_try_more"}}
        if policies.setdefault(key, policy := CallPolicy(**known).described()) != policy:
            raise InputError(
                f"{self._place}: the {whose} differ in their policy. Give all the same."
            )

    def _step(self, step: Table) -> Table:
        if "work" in step:
            return {
                "by_replica": {self._name(name): self._time(t) for name, t in step["work"].items()}
            }
        calls = list(map(self._call, step["calls"]))
        bound = {"at_once": step["at_once"]} if "at_once" in step else {}
        return calls[0] if step["mode"] == "sequential" else {step["mode"]: calls, **bound}

    def _call(self, call: Table) -> Table:
        count = {"count": list(call["counts"])}
        if "delay" in call:
            return {"wait": self._time(call["delay"]), "name": call["peer"], **count}
        return {"call": call["peer"], "endpoint": call["endpoint"], **count}

    def _time(self, number: int) -> Table:
        own = self._tables["times"][number - 1]
        time = _Time(rates=list(own["rates"]), advance=list(own["advance"]))
        if own["last"] >= own["first"]:
            time["samples"] = self._samples[own["first"] - 1 : own["last"]]
        return time

    def _name(self, replica: str) -> str:
        return self._own.get(replica, replica)

    def _end(self, name: str) -> str | list[str]:
        return name if name in self._services else [self._service_of[name], self._name(name)]

    def _attach(self, written: Table, table: Table) -> None:
        fields = {key: table[key] for key in ("type", "fields")}
        extension = _Parts(as_extension(fields, self._place).to_dict())
        role, holder = table["role"], table.get("holder")
        if holder is None:
            written["terms"].append(extension)
        elif role == "DispatchRule":
            self._services[holder]["balancer"]["algorithm"] = extension
        else:
            replica = self._services[self._service_of[holder]]["replicas"][self._name(holder)]
            if role == "Term":
                replica["terms"].append(extension)
            else:
                replica[{"ShareLaw": "share", "Cost": "cost"}[role]] = extension


def _slots(table: Mapping[str, float]) -> Any:
    return Slots(table["size"], table.get("queue", math.inf)).described()
