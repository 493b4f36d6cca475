"""The flags that ask what a change would do, whether the source is traces or a model."""

from dataclasses import dataclass
from typing import Annotated, Any

from cloudrudder.cli.options import Texts, flag, pairs
from cloudrudder.errors import InputError


@dataclass(frozen=True)
class WhatIf:
    rate: Annotated[
        Texts,
        flag("[ENTRY=]R", "Requests a second, or 2x for twice the recorded. By entry, a new mix."),
    ] = None
    replicas: Annotated[Texts, flag("NAME=N", "The replicas of a service or pool.")] = None
    without: Annotated[
        Texts, flag("POOL", "Lose this pool in every service, such as a zone; or a node.")
    ] = None
    speed: Annotated[
        Texts, flag("NAME=FACTOR", "2 makes a service or a dependency twice as fast.")
    ] = None
    calls: Annotated[
        Texts, flag("[SERVICE:]PEER=FACTOR", "0.2 leaves a fifth of the calls, as a cache would.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        """For `Model.predict` and the like."""
        return {
            "rate": self._rate(),
            "replicas": pairs(self.replicas, "--replicas", "backend=3"),
            "without": self.without,
            "speed": pairs(self.speed, "--speed", "backend=1.5"),
            "calls": pairs(self.calls, "--calls", "api:db=0.2"),
        }

    def _rate(self) -> str | dict[str, str] | None:
        texts = self.rate or []
        whole = list(dict.fromkeys(text for text in texts if "=" not in text))
        if len(whole) > 1:
            raise InputError(f"--rate is given twice, as {whole[0]} and {whole[1]}. Keep one.")
        if mix := pairs([text for text in texts if "=" in text], "--rate", "checkout=20"):
            return mix | {"*": whole[0]} if whole else mix
        return whole[0] if whole else None
