"""Cooling with real airflow: chapter 6 of A. Heimerson, "Learning to Control the Cloud" (2023).

Observation: every server's outlet temperature, every load, and the temperature outdoors.
Action: every cooler's supply temperature, and then every flow.
Reward: minus the price of the cooling's energy, and the servers' mean excess over the inlet limit.
Episode end: truncated at `horizon`.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta
from msgspec.structs import asdict
from numpy.typing import NDArray

from cloudrudder import runtime
from cloudrudder.airflow import fast_model, weather
from cloudrudder.airflow.description import Room
from cloudrudder.airflow.mesh import cut
from cloudrudder.airflow.mixing import Mixing
from cloudrudder.airflow.room_file import THESIS, parse_room, read_content
from cloudrudder.arrays import Floats, Ints
from cloudrudder.documents import ZIP_SIGNATURE
from cloudrudder.envs import system
from cloudrudder.envs.items import Items, in_lists
from cloudrudder.envs.settings import Amount, Count, Fraction, Positive, Whole, setting
from cloudrudder.envs.system import Baseline
from cloudrudder.envs.systems.data_center import (
    SHARED_PPO,
    Celsius,
    Duration,
    FixedCooling,
    SharedSettings,
)
from cloudrudder.errors import InputError

Kelvin = Annotated[float, Meta(ge=0, le=30)]

_NEIGHBOURS = (1, 3)
"""How far apart in their rack two servers are that lie side by side, or one above the other."""
_PPO = SHARED_PPO | {"discount": 0.9, "trace": 0.9}


def _opened(content: bytes, file: str) -> tuple[Room, Mixing | None, float]:
    """The room, any fast model, and the side of the cells."""
    if not content.startswith(ZIP_SIGNATURE):
        return (room := parse_room(content, file)), None, room.cell
    model = fast_model.from_bytes(content, file)
    return *fast_model.parts_of(model), model.cell


def _room_file(value: Any, place: str) -> NDArray[np.uint8]:
    """Its bytes, so that a policy needs no other file."""
    if isinstance(value, str | os.PathLike):
        content = read_content(fast_model.THESIS_FILE if value == THESIS else value)
        _opened(content, os.fspath(value))
        return np.frombuffer(content, np.uint8)
    if not (isinstance(value, np.ndarray) and value.dtype == np.uint8):
        raise InputError(f"{place}: give the path of a room's TOML file, or of its fast model.")
    return value


def _weather_table(value: Any, place: str) -> Floats:
    if isinstance(value, str | os.PathLike):
        return weather.read_weather(value)
    with suppress(TypeError, ValueError):
        times, values = (table := np.array(value, float)).T
        is_sound = (values.clip(*weather.RANGE) == values).all() and np.isfinite(times).all()
        if is_sound and len(times) > 1 and (np.diff(times) > 0).all():
            return table
    raise InputError(
        f"{place}: give an SMHI or EPW file, or two or more rows of rising seconds and °C."
    )


def _moment(value: Any, _: str) -> str:
    return value.isoformat() if isinstance(value, date) else str(value)


@dataclass(frozen=True)
class Spill:
    spill: Amount = setting(1.0, "What the others add, for each m³/s that a cooler still lacks")


@dataclass(frozen=True, eq=False)
class Settings(SharedSettings):
    job_duration: Duration = setting(5400, "Seconds")
    job_chance: Fraction = setting(0.5, "That one arrives in a step")
    room: NDArray[np.uint8] | None = setting(
        None,
        "What `room --fit` wrote, or a TOML file, in the place of the thesis's",
        read=_room_file,
    )
    leaks: bool = setting(False, "Whether the thesis's racks leak as real ones typically do")
    air: Literal["fitted", "solver"] = setting("fitted", "The fast model, or the lattice itself")
    cell: Positive | None = setting(None, "The solver's, in metres. Else the room's own")
    observe: Literal["servers", "racks", "features"] = setting(
        "servers", "Each one, means by rack and in all, or a row for each cooler"
    )
    start: Literal["busy", "idle"] = setting("busy", "Already at its usual load, or without jobs")
    weather: Floats | None = setting(None, "An SMHI or EPW file to follow", read=_weather_table)
    weather_start: str | None = setting(
        None, "Where in it, such as 07-02T01:00. Else anywhere", read=_moment
    )
    outdoors: Celsius = setting(19.0, "Without a file: the mean, in °C")
    outdoors_swing: Kelvin = setting(4.0, "From that to the afternoon's peak")
    outdoors_deviation: Kelvin = setting(2.5, "Of its drift from day to day")
    cooler_fan: Amount = setting(750.0, "Watts of each at its most flow")
    compressor: Amount = setting(0.3, "Watts for each that it cools the supply by, from outdoors")
    fault_at: Whole | None = setting(None, "The step from which one cooler is faulty")
    fault_cooler: Count = setting(1, "Which, from 1")
    fault_flow: Fraction = setting(0.8, "The part of its flow that it then delivers, at full power")
    heat_penalty: Amount = setting(1.0, "Of a kelvin of mean excess over the limit, for a step")
    drop_penalty: Amount = setting(100.0, "Of a job that no server has room for")
    horizon: Count = setting(86_400, "Steps in an episode")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cell is not None and self.air == "fitted":
            raise InputError("DataCenterCFD: cell is for the solver. Add air=solver.")
        if self.leaks and self.room is not None:
            raise InputError("DataCenterCFD: leaks is for the thesis's room. Yours has its own.")
        if self.weather_start is not None and self.weather is None:
            raise InputError("DataCenterCFD: weather_start is for a recording. Add weather=FILE.")

    @cached_property
    def contents(self) -> tuple[Room, Mixing | None, float]:
        if self.room is None:
            file = fast_model.LEAKY_FILE if self.leaks else fast_model.THESIS_FILE
            return _opened(read_content(file), THESIS)
        return _opened(self.room.tobytes(), "DataCenterCFD, room")

    def arguments(self) -> dict[str, Any]:
        room, mixing, cell = self.contents
        if mixing is None and self.air == "fitted":
            raise InputError(
                "DataCenterCFD, room: it has no fast model. Give what "
                "`cloudrudder room FILE --fit` writes, or add air=solver."
            )
        if self.fault_cooler > len(room.coolers):
            raise InputError(f"DataCenterCFD, fault_cooler: choose from 1 to {len(room.coolers)}.")
        same = ("cooler_fan", "compressor", "fault_cooler", "fault_flow", "heat_penalty", "horizon")
        mesh = cut(room, self.cell or cell, at_full_flow=True) if self.air == "solver" else None
        return self.shared_arguments() | {
            **self.pick(*same, "drop_penalty"),
            "racks": room.rack_of_server + 1,
            "max_flows": np.array([cooler.max_flow for cooler in room.coolers]),
            "model": asdict(room.model),
            "mesh": mesh and mesh.for_julia(),
            "mixing": mixing and vars(mixing),
            "threads": runtime.thread_count(),
            "weather": self._weather(),
            "starts_busy": self.start == "busy",
            "by_rack": self.observe == "racks",
            "has_features": self.observe == "features",
            "fault_at": 2**62 if self.fault_at is None else self.fault_at,
        }

    def _weather(self) -> dict[str, Any]:
        recorded, start = np.empty((0, 2)), -1.0
        if self.weather is not None:
            recorded = self.weather - [self.weather[0, 0], 0]
            start = _offset(self.weather_start, self.weather[:, 0]) if self.weather_start else -1.0
        made = {
            "mean": self.outdoors,
            "swing": self.outdoors_swing,
            "deviation": self.outdoors_deviation,
        }
        return made | {"times": recorded[:, 0], "temperatures": recorded[:, 1], "start": start}

    def like_parts(self) -> Items | None:
        """A filter over the racks' fronts: a server, its neighbours' sum, and its place."""
        if self.observe != "servers":
            return None
        racks = self.contents[0].rack_of_server
        servers = np.arange(len(racks))
        is_near = np.isin(np.abs(servers[:, None] - servers), _NEIGHBOURS)
        links = np.argwhere(is_near & (racks[:, None] == racks))
        height = (servers - np.searchsorted(racks, racks)) / np.bincount(racks)[racks]
        places = np.column_stack([racks / (racks.max() + 1), height])
        return Items(in_lists(len(racks), 2), np.empty((len(racks), 0), np.int64), places, links)

    def feature_owners(self) -> Ints | None:
        return in_lists(len(self.contents[0].coolers), 2) if self.observe == "features" else None

    def baselines(self) -> dict[str, Baseline]:
        fixed = {
            "b18": Baseline(
                "Every cooler at 18 °C and 80% of its most flow", parameters=FixedCooling(supply=18)
            ),
            "b22": Baseline("The same at 22 °C", parameters=FixedCooling()),
        }
        tuned = {
            "tuned": Baseline(
                "The best constant setting for this weather, found without the fault"
            ),
            "scheduled": Baseline("The best setting for each temperature outdoors, likewise"),
            "compensating": Baseline(
                "That, with more flow where a cooler delivers too little", parameters=Spill()
            ),
        }
        return fixed | tuned if self.contents[1] else fixed

    def tuning(self) -> dict[str, dict[str, Any]]:
        return {"mixed-ppo": _PPO, "ppo": _PPO}

    def usual_episodes(self) -> int:
        return 8 if self.air == "fitted" else 1

    def variant(self) -> str:
        return "sealed" if self.contents[0].is_sealed else "leaky"

    def turning_points(self) -> list[int]:
        return [] if self.fault_at is None else [self.fault_at]


def _offset(text: str, times: Floats) -> float:
    """Seconds from the recording's start. Without a year, the first that it covers."""
    first, last = (weather.EPOCH + np.timedelta64(int(one), "s").item() for one in times[[0, -1]])
    has_year = re.match(r"\d{4}", text)
    for year in [""] if has_year else [f"{first.year}-", f"{first.year + 1}-"]:
        with suppress(ValueError):
            moment = datetime.fromisoformat(year + text).replace(tzinfo=None)
            if first <= moment <= last:
                return float((moment - first).total_seconds())
    raise InputError(
        f"DataCenterCFD, weather_start: {text!r} is no time in the recording. Give one from "
        f"{first:%m-%dT%H:%M} to {last:%m-%dT%H:%M}, written like those, with or without a year."
    )


SYSTEM = system.System(
    "DataCenterCFD",
    "Cooling a room with real airflow, weather and faults (thesis 6)",
    Settings(),
    changeable=(
        *("job_chance", "limit", "energy_price", "heat_penalty", "compressor"),
        *("outdoors", "outdoors_swing", "fault_at", "fault_cooler", "fault_flow"),
    ),
    family="cooling",
)
