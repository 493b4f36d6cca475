"""A model for Julia code, and back. CloudRudder's `description/model_file.jl` is the other side.

Julia knows the network, and nothing of the recording. So the whole model travels with it unread,
and what Julia changed is then made a change to that.
"""

import base64
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import tomli_w

from cloudrudder import documents
from cloudrudder.arrays import Floats
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.application.schema import describe_application, parse_application
from cloudrudder.model.engine.correction import LearnedCorrection
from cloudrudder.model.engine.named_network import as_written, merged, named_tables, outline
from cloudrudder.model.fitted.archive import from_archive, to_archive
from cloudrudder.model.fitted.changes import with_other_policies
from cloudrudder.model.fitted.estimate import Estimate, Estimates

Table = dict[str, Any]

KIND, FORMAT_VERSION = "cloudrudder model for Julia", 1
FILE = documents.sealed("a model for Julia")
_CHANGED = "changes made in Julia"


def to_text(estimates: Estimates, fluid_shares: Floats) -> str:
    """`fluid_shares` differ from the weights where a balancer levels the load."""
    estimate = estimates["fluid"]
    origin = {"model": np.frombuffer(to_archive(estimates), np.uint8), "shares": fluid_shares}
    tables = {"kind": KIND, "format_version": FORMAT_VERSION, "shares": fluid_shares.tolist()}
    tables |= named_tables(estimate.application)
    if estimate.correction:
        tables["correction"] = estimate.correction.for_julia()
    tables["origin"] = base64.b64encode(documents.pack(origin, compress=False)).decode()
    return tomli_w.dumps(tables)


def from_tables(tables: Table, place: str) -> Estimates:
    documents.check_version(tables, FORMAT_VERSION, place)
    with documents.noticing_damage(place, "model", "Write it again."):
        if "origin" not in tables:
            return {"fluid": _as_it_is(tables, place)}
        origin = documents.unpack(base64.b64decode(tables["origin"]))
        estimates = from_archive(origin["model"].tobytes(), place)
        before = estimates["fluid"]
        handed = named_tables(before.application)
        if outline(tables) != outline(handed):
            if before.recording:
                warnings.warn(
                    f"{place} has other replicas, endpoints or calls than the fitted model, so it "
                    "is taken as a model written by hand, with no calibration and no intervals. "
                    "Model.replace makes such changes and keeps those.",
                    stacklevel=3,
                )
            return {"fluid": _as_it_is(tables, place)}
        old, new = (as_written(one, place, before.application) for one in (handed, tables))
        shares = _shares(tables, before.application, origin["shares"])
        after = {key: _changed(one, old, new, shares, place) for key, one in estimates.items()}
        return after | {"fluid": _with_correction(after["fluid"], tables)}


def _as_it_is(tables: Table, place: str) -> Estimate:
    application = parse_application(as_written(tables, place, with_weights=True), place)
    return _with_correction(Estimate(application), tables)


def _shares(tables: Table, application: Application, fluid_shares: Floats) -> list[float]:
    """By replica. A service whose weights are as they were handed over keeps its own."""
    given = np.array(
        [one["weight"] for own in tables["services"] for one in own["replicas"]], float
    )
    shares = np.array(application.shares)
    for service, members in application.names.services.items():
        if not ((own := given[list(members)]).min() >= 0 and 0 < own.sum() < np.inf):
            raise ValueError(f"the weights of {service} are negative or all 0")
        if not np.allclose(own / own.sum(), fluid_shares[list(members)], 1e-12, 0):
            shares[list(members)] = own / own.sum()
    return list(shares.tolist())


def _changed(
    estimate: Estimate, old: Table, new: Table, shares: list[float], place: str
) -> Estimate:
    before = estimate.application
    after = parse_application(merged(describe_application(before, samples=True), old, new), place)
    draws, fields = None if estimate.draws is None else estimate.draws.copy(), []
    for i, (was, now) in enumerate(zip(before.replicas, after.replicas, strict=True)):
        own: Table = {} if shares == before.shares else {"weight": shares[i]}
        if now.cores != was.cores:  # Julia's smoothing does not follow the cores
            smoothing = new["services"][now.service]["replicas"][now.name]["smoothing"]
            own |= {"cores_source": "given", "smoothing": smoothing}
            if draws is not None:
                draws[:, 0, i] = 1
        if now.cpu_limit != was.cpu_limit:
            own |= {"cpu_limit_at_least": 0.0, "is_limit_measured": False}
        fields.append(own)
    after = after.changed(1, fields)
    if _apart_from_rates(old) != _apart_from_rates(new):
        after = replace(after, changes=(*after.changes, _CHANGED))
    return with_other_policies(replace(estimate, application=after, draws=draws), before)


def _apart_from_rates(written: Table) -> Table:
    """Other traffic leaves it the system that was measured."""
    services = {
        name: own | {"endpoints": {key: one["steps"] for key, one in own["endpoints"].items()}}
        for name, own in written["services"].items()
    }
    return written | {"services": services}


def _with_correction(estimate: Estimate, tables: Table) -> Estimate:
    given, own = tables.get("correction"), estimate.correction
    if given == (own and own.for_julia()):
        return estimate
    stored = given and {"dynamics": None, "percentile": None, "error": None} | given
    correction = stored and LearnedCorrection.from_stored(
        stored, len(estimate.application.replicas)
    )
    recording = estimate.recording and replace(estimate.recording, correction_test=None)
    return replace(estimate, correction=correction, recording=recording)
