"""Where the files of a run are."""

import os
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path

from cloudrudder.errors import InputError, listing, option

_LONGEST_SOCKET_PATH = 90
"""In bytes. The system allows about 100, and HAProxy first binds under a longer name."""
_SOCKET = "haproxy.sock"
_SPECIAL_TO_PROXIES = re.compile(r'["$\\*?\[,\x00-\x1f]')


class Layout:
    def __init__(self, folder: Path, proxy: str, socket_folder: Path) -> None:
        self.folder = folder
        self.spans = folder / "spans"
        self.logs = folder / "logs"
        self.buffers = self.logs / "buffers"
        self.monitor = folder / "monitor"
        self.access_log = folder / "access.log"
        self.control_file = folder / "control.toml"
        self.proxy_config = folder / f"{proxy}.conf"
        self.upstream_file = folder / "upstream.conf"
        self.pid_file = folder / "nginx.pid"
        self.admin_socket = socket_folder / _SOCKET

    def span_file(self, name: str) -> Path:
        return self.spans / f"{name}.jsonl"

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"


def lay_out(given: str | os.PathLike[str] | None, proxy: str, cleanup: ExitStack) -> Layout:
    """Without a folder, a temporary one that `cleanup` removes."""
    folder = _temporary(cleanup) if given is None else Path(given).absolute()
    if special := _SPECIAL_TO_PROXIES.search(str(folder)):
        raise InputError(
            f"{option('folder', str(folder))}: a proxy would misread the {special[0]!r}. Choose "
            "another folder."
        )
    is_too_long = len(os.fsencode(folder / _SOCKET)) > _LONGEST_SOCKET_PATH
    socket_folder = _temporary(cleanup, "/tmp") if is_too_long else folder
    layout = Layout(folder, proxy, socket_folder)
    own = (layout.spans, layout.logs, layout.access_log, layout.proxy_config, layout.control_file)
    own_if_used = (layout.upstream_file, layout.pid_file, layout.admin_socket, layout.monitor)
    try:
        if taken := [path.name for path in (*own, *own_if_used) if path.exists()]:
            raise InputError(
                f"{option('folder', str(given))}: it already holds {listing(taken)}. Give a new or "
                "empty folder."
            )
        layout.spans.mkdir(parents=True)
        layout.logs.mkdir()
        layout.access_log.touch()
    except OSError as error:
        raise InputError(
            f"{option('folder', str(given))}: cannot write there ({error.strerror}). Choose "
            "another folder."
        ) from error
    return layout


def _temporary(cleanup: ExitStack, parent: str | None = None) -> Path:
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="testbed-", dir=parent)))
