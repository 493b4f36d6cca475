"""The options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from cloudrudder.documents import REPORT
from cloudrudder.errors import InputError
from cloudrudder.julia.extensions import CALL
from cloudrudder.traces.input.collection import is_only_metrics
from cloudrudder.traces.input.files import find_files

Texts = list[str] | None

_NAMED_EXTENSION = re.compile(rf"(?:(.*?)=)??({CALL.pattern})")


def flag(metavar: str, text: str, *names: str) -> Any:
    """One that takes a value. Without `names`, it is named as its parameter."""
    return typer.Option(*names, metavar=metavar, help=text)


def output_flag(metavar: str, text: str) -> Any:
    return flag(metavar, text, "--output", "-o")


def switch(name: str, text: str) -> Any:
    """Without its name, Typer would add a `--no-` form."""
    return typer.Option(name, help=text)


Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILES...",
        default_factory=list,
        show_default=False,
        help="Trace or log files, folders, or - for standard input. None, for --metrics alone.",
    ),
]
Source = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        default_factory=list,
        show_default=False,
        help="Trace or log files, folders, - for standard input, a model, or example:two_backends. "
        "None, for --metrics alone.",
    ),
]
Method = Annotated[
    str,
    typer.Option(
        metavar="auto|fluid|thesis",
        help="auto simulates; thesis assumes four cores everywhere.",
        show_default=False,
    ),
]
Weight = Annotated[Texts, flag("NAME=W", "The weight of a pool or replica.")]
Slo = Annotated[
    list[str], flag("[ENTRY:]p95=550ms|errors=1%", "A limit on latency or on the failed share.")
]
Confidence = Annotated[
    float | None,
    flag(
        "P",
        "How sure a limit must be: default 0.9 for a fitted model; 0.5 gives the central answer.",
    ),
]
Report = Annotated[str | None, flag("FILE", "Write the answer as an HTML page.")]
JournalReport = Annotated[str | None, flag("FILE", "Write the journal as an HTML page.")]
Namespace = Annotated[Texts, flag("NS", "The Kubernetes namespace. Only its metrics are read.")]
Label = Annotated[Texts, flag("NAME=VALUE", "Only series with this label, such as cluster=prod.")]
History = Annotated[str | None, flag("TIME", "How far back the metrics go. [default: 7d]")]
Force = Annotated[
    bool, switch("--force", "Replace an output even if cloudrudder did not write it.")
]
Json = Annotated[bool, switch("--json", "Print one JSON object.")]


def _split(text: str) -> tuple[str, str]:
    """An extension has = of its own, and without a name it is for `*`."""
    if match := _NAMED_EXTENSION.fullmatch(text):
        return match[1] or "*", match[2]
    name, _, value = text.rpartition("=")
    return name, value


def pairs(texts: Texts, option: str, example: str) -> dict[str, Any]:
    """`NAME=VALUE` options. Values stay text, for the library to check."""
    found: dict[str, str] = {}
    for text in texts or ():
        name, value = _split(text)
        if not name or not value:
            raise InputError(f"{option} {text}: expected a name, = and a value, such as {example}.")
        if found.setdefault(name, value) != value:
            raise InputError(
                f"{option}: {name} is given twice, as {found[name]} and {value}. Keep one."
            )
    return found


def labels(texts: Texts) -> dict[str, list[str]]:
    return {name: text.split(",") for name, text in pairs(texts, "--label", "cluster=prod").items()}


def refuse_to_overwrite(output: str, files: list[str]) -> None:
    files = [name for name in files if not (name.startswith("example:") or is_only_metrics(name))]
    inputs = {file.path.resolve() for file in find_files(files) if file.path} if files else set()
    if Path(output).resolve() in inputs:
        raise InputError(f"{output}: this is one of the input files. Choose another name.")


def check_report(path: str | None, source: list[str], *others: str | None, force: bool) -> None:
    """Before a long fit. `others` are the files that the command's flags name."""
    if path is None:
        return
    refuse_to_overwrite(path, source)
    if any(other and Path(other).resolve() == Path(path).resolve() for other in others):
        raise InputError(f"--report {path}: the command already uses that file. Name another.")
    if not path or Path(path).is_dir() or not Path(path).resolve().parent.is_dir():
        raise InputError(f"--report {path}: name a file in a folder that exists, as plan.html.")
    REPORT.check(path, force=force)
