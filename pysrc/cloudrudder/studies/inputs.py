"""What a study is given."""

from pathlib import Path

from cloudrudder.errors import InputError


def require_counts(*counts: float) -> None:
    if min(counts) < 1:
        raise InputError("--set: use counts of at least 1.")


def located(data: Path, path: str) -> Path:
    """`data` may be any of the folders on the way."""
    parts = Path(path).parts
    for skipped in range(len(parts)):
        if (found := data.joinpath(*parts[skipped:])).exists():
            return found
    if data.name == parts[-1]:
        return data
    raise InputError(
        f"--data {data}: it has no {path}. docs/development.md says where to get that."
    )
