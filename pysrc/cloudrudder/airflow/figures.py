"""A room's air to look at: pictures, and VTK's image data, which ParaView opens."""

import base64
import struct
from typing import Any, BinaryIO

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import NDArray
from PIL import Image

from cloudrudder.airflow.description import AXES, Room
from cloudrudder.airflow.record import Cut, Record
from cloudrudder.airflow.results import Airflow
from cloudrudder.display import printable
from cloudrudder.plots import COLORS

_SOLID = "#C8C8C8"
_WIDTH, _MOST_LABELS = 5.2, 40


def _shown_axes(cut: Cut) -> list[int]:
    return [axis for axis in range(3) if axis != cut.axis]


def _layer(axes: Axes, result: Airflow, cut: Cut, values: NDArray[Any], **scale: Any) -> AxesImage:
    across, up = _shown_axes(cut)
    width, height = (result.cell * count for count in values.shape)
    where = f"{AXES[cut.axis]} = {(cut.layer + 0.5) * result.cell:.2f} m"
    axes.set(xlabel=f"{AXES[across]}, m", ylabel=f"{AXES[up]}, m", facecolor=_SOLID)
    axes.set_title(f"{'From above' if cut.axis == 2 else 'From the side'}, at {where}")
    air = _air(result, cut, values)
    return axes.imshow(air, origin="lower", extent=(0, width, 0, height), **scale)


def _air(result: Airflow, cut: Cut, values: NDArray[Any]) -> NDArray[Any]:
    return np.ma.MaskedArray(values, cut.of(np.ma.getmaskarray(result.temperature))).T


def _heat_scale(result: Airflow) -> dict[str, Any]:
    low = min(one.supply for one in result.coolers.values())
    high = max(np.percentile(result.temperature.compressed(), 99.5), low + 1)
    return {"cmap": colormaps["RdYlBu_r"], "vmin": low, "vmax": high}


def _label(axes: Axes, room: Room, cut: Cut, cell: float) -> None:
    at, named = (cut.layer + 0.5) * cell, [one for one in room.solids if one.kind != "obstacle"]
    met = [one for one in named if one.box.spans[cut.axis][0] <= at <= one.box.spans[cut.axis][1]]
    for solid in met if len(met) <= _MOST_LABELS else ():
        spans = np.array(solid.box.spans)[_shown_axes(cut)]
        turn = 90 if np.diff(spans[0]) < np.diff(spans[1]) else 0
        text = f"{solid.kind} {printable(solid.name)[:12]}"
        x, y = spans.mean(axis=1)
        axes.text(x, y, text, ha="center", va="center", size=7.5, rotation=turn)


def _heights(result: Airflow, cuts: tuple[Cut, ...]) -> list[float]:
    shapes = [[result.cells[axis] for axis in _shown_axes(cut)] for cut in cuts]
    return [float(np.clip(_WIDTH * up / across, 1.2, 6)) for across, up in shapes]


def slices_figure(room: Room, result: Airflow, cuts: tuple[Cut, ...]) -> Figure:
    heights = _heights(result, cuts)
    figure = Figure(figsize=(2 * _WIDTH + 1.4, sum(heights) + 2.3))
    grid = figure.subplots(2, 2, height_ratios=heights)
    speeds = np.linalg.norm(result.velocity, axis=3)
    fastest = max(float(max(cut.of(speeds).max() for cut in cuts)), 0.1)
    for (left, right), cut in zip(grid, cuts, strict=True):
        heat = _layer(left, result, cut, cut.of(result.temperature.data), **_heat_scale(result))
        wind = _layer(right, result, cut, cut.of(speeds), cmap="GnBu", vmin=0, vmax=fastest)
        u, v = (_air(result, cut, cut.of(result.velocity)[..., axis]) for axis in _shown_axes(cut))
        x, y = ((np.arange(count) + 0.5) * result.cell for count in u.shape[::-1])
        right.streamplot(x, y, u, v, color="#333333", linewidth=0.6, density=1.3, arrowsize=0.7)
        right.set(xlim=left.get_xlim(), ylim=left.get_ylim())
        for axes in (left, right):
            _label(axes, room, cut, result.cell)
    for column, (image, name) in enumerate([(heat, "temperature, °C"), (wind, "speed, m/s")]):
        figure.colorbar(image, ax=grid[:, column], location="bottom", label=name, aspect=35)
    return figure


def inlets_figure(room: Room, result: Airflow) -> Figure:
    count = len(result.racks)
    axes = (figure := Figure(figsize=(min(max(8, 0.25 * count), 30), 4.2))).subplots()
    heights = np.array([np.mean(one.intakes[0].box.spans[2]) for one in room.servers])
    spread = 0.6 * (heights - heights.mean()) / max(np.ptp(heights), 0.1)
    own, places = result.to_frame(), room.rack_of_server + spread
    axes.vlines(places, own.low, own.high, color=_SOLID, linewidth=2, zorder=0, label="range")
    dots = axes.scatter(places, own.inlet, 14, heights, cmap="viridis")
    axes.axhline(result.limit, color=COLORS["limit"], linestyle="--", linewidth=1.5, label="limit")
    names = [printable(name)[:12] for name in result.racks]
    is_crowded = count * max(map(len, names)) > 70
    axes.set_xticks(range(count), names, rotation=90 if is_crowded else 0)
    axes.set(title="Each server's inlet", xlabel="rack", ylabel="°C")
    figure.legend(loc="outside upper right", ncols=2)
    figure.colorbar(dots, label="height, m")
    return figure


def write_animation(
    file: BinaryIO, room: Room, result: Airflow, cuts: tuple[Cut, ...], record: Record
) -> None:
    heights = _heights(result, cuts)
    figure = Figure(figsize=(_WIDTH + 1.6, sum(heights) + 1.9), dpi=90)
    canvas, grid = FigureCanvasAgg(figure), figure.subplots(2, height_ratios=heights)
    images = []
    for axes, cut, fields in zip(grid, cuts, record.frames[0], strict=True):
        images.append(_layer(axes, result, cut, fields[..., 3], **_heat_scale(result)))
        _label(axes, room, cut, result.cell)
    figure.colorbar(images[0], ax=grid, label="temperature, °C", aspect=35)
    clock, pictures = figure.suptitle("0 s", animated=True), []
    on_top = [one for axes in grid for one in (*axes.spines.values(), *axes.texts)]
    for artist in on_top:
        artist.set_animated(True)
    # The rest takes long to draw, and never changes.
    canvas.draw()  # type: ignore[no-untyped-call]
    background = canvas.copy_from_bbox(figure.bbox)  # type: ignore[no-untyped-call]
    for number, frame in enumerate(record.frames, 1):
        for image, cut, fields in zip(images, cuts, frame, strict=True):
            image.set_data(_air(result, cut, fields[..., 3]))
        clock.set_text(f"{number * record.stride:,} s")
        canvas.restore_region(background)  # type: ignore[no-untyped-call]
        for artist in (*images, *on_top, clock):
            figure.draw_artist(artist)
        pixels = np.array(canvas.buffer_rgba())[..., :3]  # type: ignore[no-untyped-call]
        pictures.append(Image.fromarray(pixels))
    # The colour bar puts every colour into each frame, so one palette does for all.
    palette = pictures[-1].quantize()
    first, *rest = (one.quantize(palette=palette, dither=Image.Dither.NONE) for one in pictures)
    first.save(file, "GIF", save_all=True, append_images=rest, duration=120, loop=0)


def write_vti(file: BinaryIO, result: Airflow) -> None:
    """Solids have the air's mean temperature, so that they do not stretch a colour scale."""
    extent, spacing = " ".join(f"0 {count}" for count in result.cells), f"{result.cell!r} " * 3
    temperature = result.temperature
    arrays = [
        _array("temperature", "Float32", temperature.filled(temperature.mean()).astype("<f4")),
        _array("velocity", "Float32", result.velocity.astype("<f4")),
        _array("solid", "UInt8", np.ma.getmaskarray(temperature).astype("u1")),
    ]
    lines = [
        '<?xml version="1.0"?>',
        '<VTKFile type="ImageData" version="1.0" byte_order="LittleEndian" header_type="UInt64">',
        f'<ImageData WholeExtent="{extent}" Origin="0 0 0" Spacing="{spacing.strip()}">',
        f'<Piece Extent="{extent}"><CellData Scalars="temperature" Vectors="velocity">',
        *arrays,
        "</CellData></Piece></ImageData></VTKFile>\n",
    ]
    file.write("\n".join(lines).encode())


def _array(name: str, kind: str, values: NDArray[Any]) -> str:
    """Components vary fastest, and then x."""
    by_component = values.reshape(*values.shape[:3], -1)
    data = by_component.transpose(2, 1, 0, 3).tobytes()
    text = base64.b64encode(struct.pack("<Q", len(data)) + data).decode()
    heading = f'type="{kind}" Name="{name}" NumberOfComponents="{by_component.shape[3]}"'
    return f'<DataArray {heading} format="binary">{text}</DataArray>'
