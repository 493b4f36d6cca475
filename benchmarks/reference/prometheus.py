"""A real Prometheus on loopback, filled with history by `promtool`."""

import socket
import subprocess
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

_READY_SECONDS = 60
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Samples(NamedTuple):
    """One series. Times are seconds since 1970."""

    metric: str
    labels: dict[str, str]
    times: np.ndarray
    values: np.ndarray


def backfill(samples: Iterable[Samples], folder: Path) -> None:
    """Each call adds blocks to the folder. `promtool` reads its input again for each block."""
    by_metric = defaultdict(list)
    for one in samples:
        by_metric[one.metric].append(one)
    folder.mkdir(parents=True, exist_ok=True)
    with (text := folder / "input.txt").open("w", encoding="utf-8") as file:
        for metric, labels, times, values in (one for own in by_metric.values() for one in own):
            pairs = (f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items())
            series = f"{metric}{{{','.join(pairs)}}}"
            points = zip(np.broadcast_to(values, len(times)).tolist(), times.tolist(), strict=True)
            file.write("".join([f"{series} {value} {when:.3f}\n" for value, when in points]))
        file.write("# EOF\n")
    command = ["promtool", "tsdb", "create-blocks-from", "--max-block-duration=500h", "--quiet"]
    subprocess.run([*command, "openmetrics", text, folder / "data"], check=True)
    text.unlink()


@contextmanager
def serving(folder: Path, *flags: str) -> Iterator[str]:
    """Gives the URL of a server that has what `backfill` put into the folder."""
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
    (config := folder / "prometheus.yml").write_text("")
    command = [
        *("prometheus", f"--config.file={config}", f"--web.listen-address={address}"),
        *(f"--storage.tsdb.path={folder / 'data'}", "--storage.tsdb.retention.time=100y", *flags),
    ]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with (
        (log := folder / "prometheus.log").open("wb") as output,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + _READY_SECONDS
            while server.poll() is None and time.monotonic() < deadline:
                with suppress(OSError), direct.open(f"http://{address}/-/ready", timeout=1):
                    break
                time.sleep(0.05)
            else:
                raise RuntimeError(f"Prometheus did not start:\n{log.read_text()}")
            yield f"http://{address}"
        finally:
            server.terminate()
