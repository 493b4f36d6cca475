"""Pensieve: H. Mao, R. Netravali and M. Alizadeh, SIGCOMM 2017.

Observation: the last bitrate over the highest; the buffer over 10 s; the last eight throughputs in
MB/s; their delays over 10 s; the next chunk's MB at each bitrate; the share of the chunks left.
Action: the next chunk's bitrate. Those that the video lacks are masked.
Reward: its utility, less `stall_weight` times the stall, less the change of utility.
Episode end: terminated with the last chunk. The first is fetched before the first step.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from cloudrudder.arrays import Floats
from cloudrudder.envs import system
from cloudrudder.envs.settings import Amount, Count, Fraction, Positive, setting
from cloudrudder.envs.system import Baseline
from cloudrudder.envs.systems.inputs.bandwidth import BYTES_PER_MEGABIT, Traces, read_bandwidth
from cloudrudder.envs.systems.inputs.videos import Video, read_video
from cloudrudder.errors import InputError, option

HISTORY = 8
Ladder = Annotated[
    tuple[Annotated[float, Meta(ge=1, le=1e6)], ...], Meta(min_length=1, max_length=32)
]
Seconds = Annotated[float, Meta(ge=0.01, le=3600)]
_LADDER, _HD_UTILITIES = (300, 750, 1200, 1850, 2850, 4300), (1, 2, 3, 12, 15, 20)
_STALL_WEIGHTS = {"linear": 4.3, "log": 2.66, "hd": 8.0}
_USUAL_CHUNKS, _VARIATION = 48, 0.15


@dataclass(frozen=True)
class Thresholds:
    reservoir: Amount = setting(5.0, "Seconds of buffer up to which it takes the lowest bitrate")
    cushion: Seconds = setting(10.0, "Further seconds to the highest")


@dataclass(frozen=True)
class Planning:
    lookahead: Annotated[int, Meta(ge=1, le=8)] = setting(5, "Chunks in a plan")
    history: Count = setting(5, "Chunks whose throughputs make the forecast")
    is_robust: bool = setting(True, "Discount the forecast by its recent errors")
    caution: Amount = setting(1.0, "The weight of those errors")
    share: Positive = setting(1.0, "Of the forecast, that it plans with")
    reserve: Amount = setting(0.0, "Seconds of buffer that it plans without")


@dataclass(frozen=True)
class Forecast:
    history: Count = setting(5, "Chunks whose throughputs make the forecast")
    share: Positive = setting(1.0, "Of the forecast, that a bitrate may take")


@dataclass(frozen=True)
class Buffers:
    least: Seconds = setting(10.0, "Seconds of buffer up to which it takes the lowest bitrate")
    target: Seconds = setting(30.0, "Those from which it takes the highest")

    def __post_init__(self) -> None:
        if self.least >= self.target:
            raise InputError("bola: make target greater than least.")


@dataclass(frozen=True, eq=False)
class Settings(system.Settings):
    traces: Traces | None = setting(
        None,
        "Files of seconds and Mbit/s, or of Mahimahi. Else generated",
        read=read_bandwidth,
        store=Traces.stored,
    )
    test: bool = setting(False, "Play each of the traces once, in order, without noise")
    chunk_sizes: Video | None = setting(
        None,
        "A video's CSV file. Else the sizes vary around the bitrates",
        read=read_video,
        store=Video.stored,
    )
    bitrates: Ladder | None = setting(
        None, "In kbit/s; those that chunk_sizes lacks are masked. Else its own, or 300 to 4300"
    )
    missing_chance: Fraction = setting(0.0, "That an episode lacks a bitrate. One always stays")
    chunks: Annotated[int, Meta(ge=2, le=10**5)] | None = setting(
        None, "That are played: 48, or all of a shorter video"
    )
    chunk_seconds: Seconds = setting(4.0, "Of video in a chunk")
    quality: Literal["linear", "log", "hd"] = setting("linear", "The utility of a bitrate")
    stall_weight: Amount | None = setting(None, "For a second. By quality 4.3, 2.66 or 8")
    round_trip: Annotated[float, Meta(ge=0, le=3600)] = setting(0.08, "Seconds added to a delay")
    most_buffer: Seconds = setting(60.0, "Seconds, above which the player pauses")
    horizon: Count | None = setting(None, "Steps in an episode at most")

    def __post_init__(self) -> None:
        video, problem = self.chunk_sizes, None
        if self.test and not self.traces:
            traces = option("traces", flag="set traces")
            problem = f"test plays recorded traces. Name them with {traces}=PATH"
        elif np.any(np.diff(self._ladder) <= 0):
            problem = "give the bitrates in rising order, each once"
        elif video and (unknown := sorted(set(video.bitrates) - set(self._ladder))):
            problem = f"chunk_sizes has {unknown[0]:g} kbit/s. Add that to bitrates"
        elif video and (self.chunks or 0) > len(video.sizes):
            problem = f"chunk_sizes has {len(video.sizes)} chunks. Lower chunks"
        elif self.most_buffer < max(self.chunk_seconds, 0.5):
            problem = "make most_buffer at least chunk_seconds, and 0.5"
        if problem:
            raise InputError(f"VideoStreaming: {problem}.")

    @property
    def _ladder(self) -> tuple[float, ...]:
        return self.bitrates or (self.chunk_sizes.bitrates if self.chunk_sizes else _LADDER)

    def _utilities(self, ladder: Floats) -> Floats:
        if self.quality == "hd":  # and beyond the published ladder, in proportion
            within = np.clip(ladder, _LADDER[0], _LADDER[-1])
            return np.interp(within, _LADDER, _HD_UTILITIES) * ladder / within
        return np.log(ladder / ladder[0]) if self.quality == "log" else ladder / 1000

    def _sizes(self, ladder: Floats) -> Floats:
        if (video := self.chunk_sizes) is None:
            nominal = ladder / 1000 * BYTES_PER_MEGABIT * self.chunk_seconds
            return np.outer(nominal, np.ones(self.chunks or _USUAL_CHUNKS))
        played = video.sizes[: self.chunks or _USUAL_CHUNKS]
        sizes = np.zeros((len(ladder), len(played)))
        sizes[np.searchsorted(ladder, video.bitrates)] = played.T
        return sizes

    def arguments(self) -> dict[str, Any]:
        ladder, weight = np.array(self._ladder, float), self.stall_weight
        same = ("missing_chance", "chunk_seconds", "round_trip", "most_buffer")
        return self.pick(*same) | {
            "bitrates": ladder / 1000,
            "utilities": self._utilities(ladder),
            "stall_weight": _STALL_WEIGHTS[self.quality] if weight is None else weight,
            "sizes": (sizes := self._sizes(ladder)),
            "variation": 0.0 if self.chunk_sizes or self.test else _VARIATION,
            "traces": self.traces.arguments() if self.traces else [],
            "is_test": self.test,
            "horizon": self.horizon or sizes.shape[1] - 1,
        }

    def baselines(self) -> dict[str, Baseline]:
        return {
            "buffer-based": Baseline("The bitrate rises with the buffer", parameters=Thresholds()),
            "rate-based": Baseline(
                "The highest within the harmonic mean of five throughputs", parameters=Forecast()
            ),
            "bola": Baseline("BOLA as in dash.js, with a target of 30 s", parameters=Buffers()),
            "robust-mpc": Baseline(
                "The best plan under a cautious forecast", parameters=Planning()
            ),
            "reserving-mpc": Baseline(
                "The same with a bolder forecast, and some buffer kept back",
                parameters=Planning(caution=0.3, reserve=6),
            ),
        }

    def tuning(self) -> dict[str, dict[str, Any]]:
        return {"pensieve": {}}

    def usual_episodes(self) -> int:
        return len(self.traces.names) if self.traces and self.test else 500

    def first_in_order(self, seed: int) -> int:
        return seed - seed % self.usual_episodes() if self.test else seed

    def variant(self) -> str | None:
        return self.quality if self.quality == "linear" else None


SYSTEM = system.System(
    "VideoStreaming",
    "Bitrates for a video player (Pensieve)",
    Settings(),
    terminates=True,
    family="video",
)
