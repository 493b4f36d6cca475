from typing import Annotated

from cloudrudder.cli import options
from cloudrudder.cli.options import Texts, flag, output_flag, switch
from cloudrudder.cli.output import print_json, say, warn
from cloudrudder.cli.reading import Reading, is_model
from cloudrudder.cli.tables import print_blocks, print_table
from cloudrudder.display import FIGURES, latency_cells
from cloudrudder.model.fitted.estimate import CorrectionTest
from cloudrudder.model.fitted.storage import model_kind
from cloudrudder.model.predict.overview import history_blocks, recorded_failures
from cloudrudder.model.predict.prediction import coverage, failures, interval_rows, replica_blocks


def fit(
    files: options.Files,
    output: Annotated[str, output_flag("MODEL", "The file to write. NAME.toml gives one to edit.")],
    separate: Annotated[
        bool, switch("--separate", "Each of FILES is a recording; the last is today.")
    ] = False,
    correct: Annotated[
        bool, switch("--correct", "As --separate, and learn a correction if one helps.")
    ] = False,
    cost: Annotated[Texts, flag("[NAME=]COST", "A cost from --extend, to keep.")] = None,
    seed: Annotated[int, flag("S", "For the correction's network.")] = 0,
    *,
    reading: Reading,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    if not is_model(output):
        options.refuse_to_overwrite(output, files)
    model_kind(output, is_corrected=correct).check(output, force=force)
    costs = options.pairs(cost, "--cost", "'b1=Energy(watts=90)'") or None
    recordings = [[file] for file in files] if files and (separate or correct) else [files]
    model = reading.fitted(*recordings, cost=costs, correct=correct, seed=seed)
    today, recording = model.predict(), model.recording
    assert recording is not None
    model.save(output, force=force)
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
        print_blocks(replica_blocks(today))
        rows = [
            ["measured", *latency_cells(recording.latency)],
            ["simulated", *latency_cells(recording.fitted_latency)],
            *interval_rows(
                "predicted" if today.method == "fluid" else "calibrated",
                today.latency,
                today.latency_interval,
            ),
        ]
        if test := recording.back_test:
            rows += [
                [f"last {test.requests:,}, measured", *latency_cells(test.measured)],
                ["  predicted without them", *latency_cells(test.predicted)],
            ]
        print_table(["latency", *FIGURES], rows)
        print_blocks(
            [*failures(today), *recorded_failures(recording), *history_blocks(recording.history)]
        )
        if recording.correction_test:
            _print_correction_test(recording.correction_test)
        say(f"Saved {output}")
    warn(today.warnings)


def _print_correction_test(test: CorrectionTest) -> None:
    rows = {
        "p95": (test.p95_error, test.corrected_p95_error),
        "requests present": (test.population_error, test.corrected_population_error),
    }
    print_table(
        [f"error on {test.recordings} recordings held out", "uncorrected", "corrected"],
        ([name, *(f"{error:.1%}" for error in errors)] for name, errors in rows.items()),
    )
    verdict = "kept" if test.kept else "dropped: it must win on both"
    say(f"The correction is {verdict}.")
