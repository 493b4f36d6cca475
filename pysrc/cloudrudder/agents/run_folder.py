"""The folder of a training run: its policy, its curve and its checkpoint."""

import pickle
from importlib.metadata import version
from pathlib import Path

from cloudrudder.agents.curves import curve_figure, curve_frame
from cloudrudder.agents.run import Run
from cloudrudder.atomic import replacing
from cloudrudder.errors import CloudRudderError, InputError, SetupError

POLICY, CURVE, FIGURE, CHECKPOINT = "trained.policy", "curve.csv", "curve.png", "checkpoint"


def _signature() -> bytes:
    return f"cloudrudder {version('cloudrudder')} checkpoint\n".encode()


def write_run(folder: Path, run: Run) -> list[Path]:
    """The checkpoint comes first, since the rest can be made from it."""
    import cloudpickle

    from cloudrudder.plots import style

    policy = run.policy()
    with replacing(folder / CHECKPOINT) as file:
        file.write(_signature())
        cloudpickle.dump(run, file)
    policy.save(folder / POLICY)
    with replacing(folder / CURVE) as file:
        file.write(curve_frame(run.curve).to_csv(float_format="%.6g").encode())
    with style(), replacing(folder / FIGURE) as file:
        title = run.task.system.name + ", in one unbroken run" * bool(run.online)
        by_episode = run.task.system.terminates and not run.online
        figure = curve_figure(
            run.curve, title, run.agent.name, run.turning_points, by_episode=by_episode
        )
        figure.savefig(file, format="png")
    return [folder / name for name in (POLICY, CURVE, FIGURE, CHECKPOINT)]


def read_run(folder: Path) -> Run:
    path = folder / CHECKPOINT
    try:
        with path.open("rb") as file:
            if file.readline(100) != _signature():
                raise InputError(
                    f"{path}: this is no checkpoint of this version of cloudrudder. Resume it with "
                    "the version that wrote it, or train anew in another folder."
                )
            run: Run = pickle.load(file)
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}). Check the path.") from error
    except (InputError, SetupError):
        raise
    except (
        CloudRudderError,
        pickle.UnpicklingError,
        EOFError,
        AttributeError,
        ImportError,
    ) as error:
        raise InputError(
            f"{path}: it is damaged, or the code has changed since ({error}). Train anew in "
            "another folder."
        ) from error
    return run
