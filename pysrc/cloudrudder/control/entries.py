"""What a journal holds. These are a stored format: add fields with defaults, and remove none."""

from typing import Literal

from msgspec import Struct, field

FORMAT_VERSION = 1

Shares = dict[str, dict[str, float]]
"""By service, then by pool or replica."""
Status = Literal["applied", "failed", "abandoned"]
Members = dict[str, list[str]]
"""By service."""


class Position(Struct, frozen=True):
    """How far a followed file has been read, and how to know it again after a rotation."""

    path: str
    inode: int
    offset: int
    digest: str
    """Of the last bytes before `offset`."""


class Setting(Struct, frozen=True):
    weights: dict[str, dict[str, int]] = field(default_factory=dict)
    """As the proxy has them, by service and member."""
    counts: dict[str, int] = field(default_factory=dict)
    """By `SERVICE` or `SERVICE/POOL`."""

    @property
    def shares(self) -> Shares:
        return {
            service: {name: weight / (sum(own.values()) or 1) for name, weight in own.items()}
            for service, own in self.weights.items()
        }


class Measured(Struct, frozen=True):
    seconds: float
    requests: int
    """Those to the entries that succeeded."""
    rate: float
    failed: float
    """The share of the requests to the entries."""
    shares: Shares
    """The split that was achieved."""
    latency: dict[str, float] = field(default_factory=dict)
    """By limit. For one on `errors` it is the failed share, here and in `Figures`."""
    noise: dict[str, float] = field(default_factory=dict)
    """By limit: the standard error of the latency's logarithm."""
    cost: float | None = None
    population: float = 0.0


class Trial(Struct, frozen=True):
    """The requests by which a failing or suspect member is to show that it works."""

    requests: int = 0
    bad: int = 0


class Figures(Struct, frozen=True):
    """A model's. None stands for overload, and for the cost where there are no prices."""

    latency: dict[str, float | None]
    cost: float | None


class Decision(Struct, frozen=True, omit_defaults=True):
    action: Literal["hold", "keep", "step", "rollback", "evacuate"]
    reason: str
    setting: Setting | None = None
    """The one to move to."""
    fitted: Figures | None = None
    """For the setting that the window ran with."""
    predicted: Figures | None = None
    """For the next window."""


class Entry(Struct, frozen=True, kw_only=True, tag_field="kind"):
    time: float
    """Seconds since 1970."""


class Started(Entry, frozen=True, kw_only=True, tag="start"):
    format_version: int = FORMAT_VERSION
    owner: str
    """The name under which this journal's controller claims its targets."""
    applies: bool
    policy: str
    targets: list[str]


class Settled(Entry, frozen=True, kw_only=True, tag="settled"):
    """The next window begins here."""

    positions: list[Position]


class Window(Entry, frozen=True, kw_only=True, tag="window"):
    """One line for what was seen and what was decided, so that a crash keeps both or neither."""

    number: int
    limits: dict[str, float]
    setting: Setting | None
    """As read from the targets. None if one did not answer."""
    measured: Measured | None
    decision: Decision
    applies: bool
    radius: float
    """The most that a share may move in this window's step."""
    failing: Members
    warnings: list[str]
    """Those that the window before did not have."""
    positions: list[Position]
    suspect: Members = field(default_factory=dict)
    """Those that keep their shares, but gain nothing."""
    trials: dict[str, dict[str, Trial]] = field(default_factory=dict)
    is_partial: bool = False
    """Whether spans were missing. Some of them may yet come, and must not count for the next."""


class Action(Entry, frozen=True, kw_only=True, tag="action"):
    """What became of a window's decision."""

    window: int
    status: Status
    text: str
    unready: list[str] = field(default_factory=list)
    """The workloads whose new pods did not come."""


class Note(Entry, frozen=True, kw_only=True, tag="note"):
    text: str


class Stopped(Entry, frozen=True, kw_only=True, tag="stop"):
    text: str


AnyEntry = Started | Settled | Window | Action | Note | Stopped
