import shlex
from pathlib import Path
from typing import Annotated

import typer

from cloudrudder import airflow
from cloudrudder.airflow.fast_model import FITTED_ROOM
from cloudrudder.airflow.mesh import cut
from cloudrudder.airflow.results import airflow_blocks
from cloudrudder.airflow.room_file import THESIS, read_room
from cloudrudder.cli import options, room_readings
from cloudrudder.cli.options import flag, output_flag, switch
from cloudrudder.cli.output import print_json, say, say_written, warn
from cloudrudder.cli.tables import print_blocks
from cloudrudder.documents import exclusive_folder
from cloudrudder.errors import InputError

_ALONE = "without --fit and --measured"


def room(
    file: Annotated[
        str,
        typer.Argument(metavar="[FILE]", help="A room's TOML file. By default the thesis's room."),
    ] = THESIS,
    seconds: Annotated[int | None, flag("N", "To simulate. [default: until steady]")] = None,
    cell: Annotated[
        float | None, flag("METRES", "A cell's side, in the place of the file's.")
    ] = None,
    backend: Annotated[str, flag("NAME", "julia, or triton for a GPU.")] = "julia",
    threads: Annotated[int | None, flag("N", "[default: all]")] = None,
    output: Annotated[
        str | None, output_flag("DIR", "For its files. [default: rooms/NAME]")
    ] = None,
    resume: Annotated[bool, switch("--resume", "Go on from the checkpoint.")] = False,
    checkpoint_every: Annotated[float, flag("SECONDS", "Of the clock.")] = 60,
    headroom: Annotated[
        bool | None,
        typer.Option(
            help="Find the warmest supply, the least flow, and what each cooler's loss does. "
            "[default: if calibrated]",
            show_default=False,
        ),
    ] = None,
    measured: Annotated[
        str | None, flag("CSV", "Compare the room with these readings of its sensors instead.")
    ] = None,
    calibrate: Annotated[
        bool, switch("--calibrate", "Fit the room to the readings, and write its file.")
    ] = False,
    held_out: Annotated[
        float | None, flag("SHARE", "Of the readings, that only scores the fit. [default: 0.5]")
    ] = None,
    states: Annotated[
        int | None, flag("N", "Steady states for the readings, at most. [default: 12]")
    ] = None,
    fit: Annotated[
        bool, switch("--fit", "Make the room's fast model for DataCenterCFD instead.")
    ] = False,
    settings: Annotated[
        int | None, flag("N", "Of the coolers, that --fit runs. [default: 400]")
    ] = None,
    template: Annotated[
        bool, switch("--template", "Only print the thesis's room, to start yours from.")
    ] = False,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    if template:
        return print(read_room().text, end="")
    name = "thesis" if file == THESIS else Path(file).stem
    folder, is_plain = Path(output or Path("rooms", name)), not (fit or measured)
    for flags, is_given, company, is_fine in (
        ("--settings", settings is not None, "with --fit", fit),
        ("--held-out", held_out is not None, "with --calibrate", calibrate),
        ("--calibrate or --states", calibrate or states is not None, "with --measured", measured),
        ("--measured", measured, "without --fit", not fit),
        ("--seconds, --resume or --headroom", seconds or resume or headroom, _ALONE, is_plain),
    ):
        if is_given and not is_fine:
            raise InputError(f"{flags} goes {company}.")
    if measured:
        given = {"cell": cell, "threads": threads, "states": states, "held_out": held_out}
        return room_readings.compare(
            file,
            measured,
            folder,
            {key: value for key, value in given.items() if value is not None}
            | {"backend": backend},
            calibrated=folder / f"{name}-calibrated.toml" if calibrate else None,
            force=force,
            as_json=as_json,
        )
    if fit:
        # A mistake in the room is to leave no empty folder behind.
        cut(read_room(file), cell, at_full_flow=True)
        with exclusive_folder(folder):
            FITTED_ROOM.check(path := folder / "room.fitted", force=force)
            count = 400 if settings is None else settings
            model = airflow.fit_room(
                file, settings=count, cell=cell, backend=backend, threads=threads
            )
            model.save(path, force=force)
        return _print_fit(model, path, as_json)
    result = airflow.room(
        file,
        seconds=seconds,
        cell=cell,
        backend=backend,
        threads=threads,
        output=folder,
        force=force,
        resume=resume,
        checkpoint_every=checkpoint_every,
        headroom=headroom,
    )
    if as_json:
        print_json(result)
    else:
        print_blocks(airflow_blocks(result))
        say_written(result.files)
    return warn(result.warnings)


def _print_fit(model: airflow.FastModel, path: Path, as_json: bool) -> None:
    if as_json:
        return print_json(vars(model) | {"files": [str(path)]})
    for kind in ("usual", "wide"):
        if f"{kind}_max" in model.errors:
            typical, most = (model.errors[f"{kind}_{figure}"] for figure in ("median", "max"))
            say(f"Unseen {kind} settings: the worst rack is {typical:.2f} K off, up to {most:.2f}.")
    say(f"Wrote {path}")
    return say(f"To use it: cloudrudder evaluate DataCenterCFD --set {shlex.quote(f'room={path}')}")
