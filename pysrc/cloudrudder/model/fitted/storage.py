"""Model files. The name tells which kind to write, and the content which kind is read."""

import os
from collections.abc import Callable
from pathlib import Path

import tomli_w

from cloudrudder import documents
from cloudrudder.errors import InputError
from cloudrudder.model.application.schema import describe_application, parse_application
from cloudrudder.model.fitted import julia_file
from cloudrudder.model.fitted.archive import ARCHIVE, from_archive, to_archive
from cloudrudder.model.fitted.estimate import Estimate, Estimates

_TOML = documents.sealed("a TOML model")


def model_kind(path: str | os.PathLike[str], *, is_corrected: bool = False) -> documents.Kind:
    name = Path(path).name.lower()
    if name.endswith(".julia.toml"):
        return julia_file.FILE
    if name.endswith(".toml") and is_corrected:
        raise InputError(f"{path}: TOML cannot hold a learned correction. Write NAME.model.")
    return _TOML if name.endswith(".toml") else ARCHIVE


def write_model(
    path: str | os.PathLike[str],
    estimates: Estimates,
    text_for_julia: Callable[[], str],
    *,
    force: bool = False,
) -> None:
    estimate = estimates["fluid"]
    kind = model_kind(path, is_corrected=estimate.correction is not None)
    if kind is _TOML:
        description = describe_application(estimate.application, samples=False)
        content = documents.seal(tomli_w.dumps(description), kind.name).encode()
    elif kind is julia_file.FILE:
        content = documents.seal(text_for_julia(), kind.name).encode()
    else:
        content = to_archive(estimates)
    with kind.writing(path, force=force) as file:
        file.write(content)


def read_model(path: str | os.PathLike[str]) -> Estimates:
    file, content = os.fspath(path), documents.read_bytes(path)
    if not content.strip():
        raise InputError(f"{file}: the file is empty. Fit or write the model again.")
    if content.startswith(documents.ZIP_SIGNATURE):
        return from_archive(content, file)
    tables = documents.parse_toml(content, file, "a saved model or valid TOML")
    if tables.get("kind") == julia_file.KIND:
        return julia_file.from_tables(tables, file)
    return {"fluid": Estimate(parse_application(tables, file))}
