"""Open-loop Poisson load: a request leaves when it is due, whatever became of the earlier ones."""

import asyncio
import math
import random
from array import array

import aiohttp

from .calling import session_to, status_of
from .lifetime import Settings, obey, run

_LAST_ANSWERS_SECONDS = 2


class Load:
    def __init__(self, settings: Settings, frontend: aiohttp.ClientSession) -> None:
        self._settings, self._frontend = settings, frontend
        self._loop = asyncio.get_running_loop()
        self._random = random.Random(settings["seed"])
        self._end = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._in_flight: set[asyncio.Task[None]] = set()
        self._latencies = array("d")
        self._errors = self._dropped = 0

    def set_rate(self, rate: float) -> None:
        """The first call starts the clock of the duration."""
        now = self._loop.time()
        self._end = min(self._end, now + self._settings["duration"])
        if self._timer:
            self._timer.cancel()
        if rate:
            self._schedule(now, rate)

    def _schedule(self, previous: float, rate: float) -> None:
        due = previous + self._random.expovariate(rate)
        if due < self._end:
            self._timer = self._loop.call_at(due, self._send, due, rate)

    def _send(self, due: float, rate: float) -> None:
        self._schedule(due, rate)
        if len(self._in_flight) >= self._settings["most_in_flight"]:
            self._dropped += 1
            return
        task = self._loop.create_task(self._request(due))
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)

    async def _request(self, due: float) -> None:
        if await status_of(self._frontend, "/") == 200:
            # From when it was due: a generator that falls behind must not hide the wait.
            self._latencies.append(self._loop.time() - due)
        else:
            self._errors += 1

    def hand_over(self) -> tuple[str, int, int]:
        """The latencies, errors and dropped requests since the last call."""
        news = self._latencies.tobytes().hex(), self._errors, self._dropped
        self._latencies, self._errors, self._dropped = array("d"), 0, 0
        return news

    async def finish(self) -> None:
        """Wait for the last answers, so that the recording ends with whole traces."""
        self.set_rate(0)
        if self._in_flight:
            await asyncio.wait(self._in_flight, timeout=_LAST_ANSWERS_SECONDS)


async def main(settings: Settings) -> None:
    async with session_to(settings["port"], settings["patience"]) as frontend:
        load = Load(settings, frontend)
        await obey(set_rate=load.set_rate, hand_over=load.hand_over)
        await load.finish()


if __name__ == "__main__":
    run(main)
