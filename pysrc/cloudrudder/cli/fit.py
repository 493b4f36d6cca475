from pathlib import Path
from typing import Annotated

import typer

from cloudrudder.cli import options
from cloudrudder.cli.output import print_json, print_table, say, warn
from cloudrudder.cli.tables import FIGURES, coverage, latency_cells, print_replicas
from cloudrudder.errors import InputError
from cloudrudder.model.storage import is_model_file
from cloudrudder.traces.files import find_files


@options.with_reading_flags
def fit(
    files: options.Files,
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="MODEL",
            help="The file to write. NAME.toml gives one to edit.",
        ),
    ],
    *,
    reading: options.Reading,
    as_json: options.Json = False,
) -> None:
    """Fit a model to traces or logs, and save it."""
    inputs = {file.path.resolve() for file in find_files(files) if file.path}
    if Path(output).resolve() in inputs and not is_model_file(Path(output)):
        raise InputError(f"{output}: this is one of the input files. Choose another name.")
    model = reading.fitted(files)
    today, recording = model.predict(), model.recording
    assert recording is not None
    model.save(output)
    if as_json:
        print_json(
            {"model": output, "recording": recording, "fitted": today, "warnings": today.warnings}
        )
    else:
        say(
            f"Fitted {recording.requests:,} requests over {recording.seconds:,.1f} s: "
            f"{coverage(today)}."
        )
        say()
        print_replicas(today)
        rows = [
            ["measured", *latency_cells(recording.latency)],
            ["model", *latency_cells(today.latency)],
        ]
        print_table(["latency", *FIGURES], rows)
        say(f"Saved {output}")
    warn(today.warnings)
