"""How warm and how slow a room's coolers may run, and what the loss of each does."""

from collections.abc import Iterator
from dataclasses import dataclass

from cloudrudder.display import Block, Table


@dataclass(frozen=True)
class Outcome:
    hottest: float
    high: float
    over: int
    steady: bool


@dataclass(frozen=True)
class CoolerSetting(Outcome):
    supplies: dict[str, float]
    flows: dict[str, float]


@dataclass(frozen=True)
class Loss(Outcome):
    duty: float


@dataclass(frozen=True)
class Headroom:
    """How far a room is from its limit, by the upper ends of its inlets' ranges.

    Each answer has the room's `hottest` inlet, the `high` end of its range, the servers that are
    `over`, and whether it was `steady`.

    Attributes:
        warmest_supply: The `supplies` and `flows` by cooler, with all supplies changed alike. None
            if no supply is cold enough.
        least_flow: The same, with all flows changed by one factor. None if no flow is enough.
        losses: By cooler, the room without it, and the highest `duty` of the others in watts. They
            blow as before. None if no other runs.
    """

    warmest_supply: CoolerSetting | None
    least_flow: CoolerSetting | None
    losses: dict[str, Loss | None]


def headroom_blocks(headroom: Headroom, flows: dict[str, float], limit: float) -> Iterator[Block]:
    columns = {}
    if warmest := headroom.warmest_supply:
        columns["warmest supply, °C"] = {k: f"{v:.1f}" for k, v in warmest.supplies.items()}
    if least := headroom.least_flow:
        columns["least flow, m³/s"] = {k: f"{v:.3g}" for k, v in least.flows.items()}
        columns["of its flow now"] = {
            name: f"{least.flows[name] / flow:.0%}" if flow else "" for name, flow in flows.items()
        }
    if columns:
        yield f"To keep every inlet's whole range under {limit:g} °C, with the rest as it is:"
        names = next(iter(columns.values()))
        rows = [[name, *(one[name] for one in columns.values())] for name in names]
        yield Table(["cooler", *columns], rows)
    if not warmest:
        yield f"At the present flows, no supply keeps every range under {limit:g} °C."
    if not least:
        yield f"At the present supplies, no flow keeps every range under {limit:g} °C."
    rows = [
        [name, *(_loss_cells(one) if one else ["no cooling is left", "", "", ""])]
        for name, one in headroom.losses.items()
    ]
    headings = ["hottest inlet, °C", "up to", f"servers over {limit:g}", "highest duty, kW"]
    yield Table(["without cooler", *headings], rows)


def _loss_cells(loss: Loss) -> list[str]:
    hottest = f"{loss.hottest:.1f}{'' if loss.steady else ' and rising'}"
    return [hottest, f"{loss.high:.1f}", str(loss.over), f"{loss.duty / 1e3:.1f}"]
