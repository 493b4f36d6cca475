"""`room --measured`, with or without `--calibrate`."""

import shlex
from pathlib import Path
from typing import Any

from cloudrudder import airflow, documents
from cloudrudder.airflow.calibration import calibration_blocks
from cloudrudder.airflow.comparison import STATES, comparison_blocks, read_both
from cloudrudder.airflow.room_writer import ROOM_FILE
from cloudrudder.cli.output import print_json, public_fields, say, say_written, warn
from cloudrudder.cli.tables import print_blocks
from cloudrudder.errors import InputError
from cloudrudder.spreadsheets import to_csv

_TABLE, _PLOT = "compared.csv", "compared.png"
_COMPARED = documents.opening_with(
    "a table of predictions", rb"time,sensor,group,measured,predicted,low,high\r?\n"
)


def compare(
    file: str,
    measured: str,
    folder: Path,
    given: dict[str, Any],
    *,
    calibrated: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """`given` are keywords of both library functions."""
    # A mistake in either file is to leave no empty folder behind.
    read_both(file, measured, given.get("states", STATES), given.get("cell"))
    if (folder / _TABLE).resolve() == Path(measured).resolve():
        raise InputError(f"{measured}: the result would replace it. Give another --output.")
    with documents.exclusive_folder(folder):
        documents.check_folder(folder, {_TABLE: _COMPARED}, {_PLOT: documents.PLOT}, force=force)
        result: airflow.Calibration | airflow.Comparison
        if calibrated:
            ROOM_FILE.check(calibrated, force=force)
            result = airflow.calibrate_room(file, measured, **given)
            blocks, files = calibration_blocks(result), _write(folder, result.after)
        else:
            result = airflow.compare_room(file, measured, **given)
            blocks, files = comparison_blocks(result), _write(folder, result)
        if not as_json:
            print_blocks(blocks)
        warn(result.warnings)
        if calibrated and isinstance(result, airflow.Calibration):
            result.save(calibrated, force=force)
            files.append(str(calibrated))
    if as_json:
        parts = {
            k: public_fields(vars(v))
            for k, v in vars(result).items()
            if isinstance(v, airflow.Comparison)
        }
        return print_json(vars(result) | parts | {"files": files})
    say_written(files)
    if calibrated:
        say("It has the loads, supplies and flows of the busiest readings. For its headroom:")
        say(f"cloudrudder room {shlex.quote(str(calibrated))}")
    return None


def _write(folder: Path, result: airflow.Comparison) -> list[str]:
    from cloudrudder.airflow.sensor_figure import sensor_figure
    from cloudrudder.plots import style

    with documents.replacing(folder / _TABLE) as file:
        file.write(to_csv(result.to_frame(), "%.2f"))
    with style(), documents.replacing(folder / _PLOT) as file:
        sensor_figure(result).savefig(file, format="png")
    return [str(folder / _PLOT), str(folder / _TABLE)]
