from pathlib import Path
from typing import Annotated

import typer

from cloudrudder.cli import options
from cloudrudder.cli.output import print_json, print_table, say, warn
from cloudrudder.cli.tables import FIGURES, coverage, interval_rows, latency_cells, print_replicas
from cloudrudder.model.storage import is_model_file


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
    separate: Annotated[
        bool, typer.Option("--separate", help="Each of FILES is a recording; the last is today.")
    ] = False,
    *,
    reading: options.Reading,
    as_json: options.Json = False,
) -> None:
    """Fit a model to traces or logs, and save it."""
    if not is_model_file(Path(output)):
        options.refuse_to_overwrite(output, files)
    model = reading.fitted(*([file] for file in files)) if separate else reading.fitted(files)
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
            ["simulated", *latency_cells(recording.fitted_latency)],
            *interval_rows("calibrated", today.latency, today.latency_interval),
        ]
        if test := recording.back_test:
            rows += [
                [f"last {test.requests:,}, measured", *latency_cells(test.measured)],
                ["  predicted without them", *latency_cells(test.predicted)],
            ]
        print_table(["latency", *FIGURES], rows)
        say(f"Saved {output}")
    warn(today.warnings)
