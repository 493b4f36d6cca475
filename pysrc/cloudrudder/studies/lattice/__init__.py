"""The airflow solver against Poiseuille's flow, the lid-driven cavity and the heated cavity."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cloudrudder import airflow, runtime
from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError, option
from cloudrudder.julia.values import encode, read_reply
from cloudrudder.plots.style import COLORS
from cloudrudder.runtime.package import AIRFLOW
from cloudrudder.runtime.progress import working
from cloudrudder.studies.claims import Claim, Findings
from cloudrudder.studies.lattice import published

_WIDTHS, _EXACT_RELAXATION = (8, 16, 32), 0.5 + np.sqrt(3) / 4
_SPEED_TOLERANCE, _HEAT_TOLERANCE, _BALANCE_TOLERANCE = 0.02, 0.02, 0.01
_EIGHTHS = (2, 3, 4, 8)
"""Of the cells, for each Rayleigh number: the layers at the walls thin as it rises."""
_TABLES = published.HORIZONTAL_ON_THE_UPRIGHT, published.VERTICAL_ON_THE_LEVEL


@dataclass(frozen=True)
class Settings:
    cells: int
    """Along a cavity's side."""

    def __post_init__(self) -> None:
        if not 64 <= self.cells <= 1024:
            raise InputError(f"{option('set', key='cells')}: give from 64 to 1024.")


EFFORTS = {"quick": Settings(96), "usual": Settings(128), "full": Settings(256)}


def run(settings: Settings, data: Path | None) -> Findings:
    with working("Solving the cavities"):
        driven = {one: Cavity.lid_driven(settings.cells, one) for one in published.REYNOLDS}
        heated = {
            one: Cavity.heated(settings.cells * eighths // 8, one)
            for one, eighths in zip(published.HEATED, _EIGHTHS, strict=True)
        }
    claims = [*_channel_claims(), *_driven_claims(driven), *_heated_claims(heated), _balance()]
    figures = {"lid-driven": _driven_figure(driven), "heated": _heated_figure(heated)}
    return Findings(claims, figures)


def _solved(flow: str, cells: int, number: float) -> Any:
    runtime.load_package(AIRFLOW)
    reply = runtime.call_in_slices("solve_reference_flow", encode([flow, cells, float(number)]))
    return read_reply(runtime.Handle.numbered(reply))


def centres(cells: int) -> Floats:
    return (np.arange(cells) + 0.5) / cells


def channel_error(cells: int, relaxation_time: float) -> float:
    """The largest against Poiseuille's parabola, over its peak."""
    speeds, places = _solved("channel_flow", cells, relaxation_time), centres(cells)
    return float(np.abs(speeds - 4 * places * (1 - places)).max())


@dataclass(frozen=True, eq=False)
class Cavity:
    """Fields by x and z."""

    horizontal: Floats
    vertical: Floats
    temperature: Floats | None = None

    @classmethod
    def lid_driven(cls, cells: int, reynolds: float) -> "Cavity":
        return cls(*_solved("lid_driven_cavity", cells, reynolds))

    @classmethod
    def heated(cls, cells: int, rayleigh: float) -> "Cavity":
        return cls(*_solved("heated_cavity", cells, rayleigh))

    def on_centre_lines(self, places: Floats) -> tuple[Floats, Floats]:
        """The horizontal speed on the upright one, and the vertical speed on the level one."""
        from scipy.interpolate import CubicSpline

        own = centres(len(self.horizontal))
        upright, level = (
            CubicSpline(own, CubicSpline(own, speeds)(0.5))(places)
            for speeds in (self.horizontal, self.vertical.T)
        )
        return upright, level

    def heat_figures(self) -> tuple[float, float, float]:
        """The mean Nusselt number, and the highest speeds on the centre lines."""
        assert self.temperature is not None
        upright, level = self.on_centre_lines(np.linspace(0.01, 0.99, 2000))
        return float(1 + np.mean(self.horizontal * self.temperature)), upright.max(), level.max()


def _channel_claims() -> Iterator[Claim]:
    errors = np.array([channel_error(cells, 0.6) for cells in _WIDTHS])
    order = -np.polyfit(np.log(_WIDTHS), np.log(errors), 1)[0]
    measured = f"{order:.2f}; errors {', '.join(f'{one:.2%}' for one in errors)}"
    name = "Poiseuille: order of accuracy, over 8, 16 and 32 cells"
    yield Claim(name, "2", measured, abs(order - 2) < 0.1)
    error = channel_error(_WIDTHS[0], _EXACT_RELAXATION)
    name = "Poiseuille: error on 8 cells at τ = 1/2 + √3/4"
    yield Claim(name, "rounding alone", f"{error:.0e}", error < 1e-4)


def _driven_claims(driven: dict[int, Cavity]) -> Iterator[Claim]:
    for column, (reynolds, cavity) in enumerate(driven.items(), 1):
        errors = [
            np.abs(cavity.on_centre_lines(table[:, 0])[line] - table[:, column]).max()
            for line, table in enumerate(_TABLES)
        ]
        yield Claim(
            f"Lid-driven, Re {reynolds:,}: largest error of u and of v, at 15 points each",
            "Ghia's tables",
            f"{errors[0]:.4f}, {errors[1]:.4f}",
            max(errors) <= _SPEED_TOLERANCE,
        )


def _heated_claims(heated: dict[int, Cavity]) -> Iterator[Claim]:
    for rayleigh, cavity in heated.items():
        found, wanted = cavity.heat_figures(), published.HEATED[rayleigh]
        name = f"Heated, Ra {rayleigh:,}: Nusselt number, highest u and v"
        table, own = (", ".join(f"{one:#.4g}" for one in row) for row in (wanted, found))
        yield Claim(name, table, own, np.allclose(found, wanted, rtol=_HEAT_TOLERANCE, atol=0))


def _balance() -> Claim:
    room = airflow.room()
    part = room.removed / room.load
    name = "The thesis's room: heat that the coolers take out"
    return Claim(name, "all", f"{part:.2%}", abs(part - 1) <= _BALANCE_TOLERANCE)


def _driven_figure(driven: dict[int, Cavity]) -> Figure:
    pair, places = (figure := Figure(figsize=(10, 4.2))).subplots(1, 2), centres(200)[1:-1]
    for column, (reynolds, cavity) in enumerate(driven.items(), 1):
        color = COLORS["model" if column == 1 else "limit"]
        for axes, speeds, table in zip(pair, cavity.on_centre_lines(places), _TABLES, strict=True):
            axes.plot(places, speeds, color=color, label=f"Re {reynolds:,}")
            axes.plot(*table[:, [0, column]].T, "o", color=color, mfc="white", label="Ghia")
    pair[0].set(title="On the upright centre line", xlabel="height", ylabel="u, over the lid's")
    pair[1].set(title="On the level centre line", xlabel="x", ylabel="v, over the lid's")
    pair[0].legend()
    return figure


def _heated_figure(heated: dict[int, Cavity]) -> Figure:
    row = (figure := Figure(figsize=(12, 3.3))).subplots(1, len(heated))
    for axes, (rayleigh, cavity) in zip(row, heated.items(), strict=True):
        assert cavity.temperature is not None
        own, levels = centres(len(cavity.horizontal)), np.linspace(-0.5, 0.5, 21)
        bands = axes.contourf(own, own, cavity.temperature.T, levels, cmap="RdYlBu_r")
        speeds = cavity.horizontal.T, cavity.vertical.T
        axes.streamplot(own, own, *speeds, color="#333333", linewidth=0.5, density=0.7)
        axes.set(title=f"Ra {rayleigh:,}", aspect=1, xlim=(0, 1), ylim=(0, 1))
        axes.set(xticks=(0, 1), yticks=(0, 1))
    figure.colorbar(bands, ax=row, label="temperature", ticks=(-0.5, 0, 0.5), shrink=0.8)
    return figure
