"""The folder of real traces that `leaderboard` and the studies can be given."""

import os
from pathlib import Path

from cloudrudder.errors import InputError, option


def wrong_data(data: Path, problem: str) -> InputError:
    return InputError(f"{option('data', str(data))}: {problem}.")


def checked_folder(data: str | os.PathLike[str] | None) -> Path | None:
    if data is not None and not Path(data).is_dir():
        raise wrong_data(Path(data), "there is no such folder. Check the path")
    return None if data is None else Path(data)


def located(data: Path, path: str) -> Path:
    """`data` may be any of the folders on the way."""
    parts = Path(path).parts
    for skipped in range(len(parts)):
        if (found := data.joinpath(*parts[skipped:])).exists():
            return found
    if data.name == parts[-1]:
        return data
    raise wrong_data(data, f"it has no {path}. docs/development.md says where to get that")
