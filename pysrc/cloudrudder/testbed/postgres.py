"""Finding and starting PostgreSQL."""

import secrets
import shutil
from pathlib import Path

from cloudrudder.errors import SetupError
from cloudrudder.testbed.children import Child
from cloudrudder.testbed.settings import LOOPBACK

ITEMS = 10_000
_USER = "testbed"
_DEBIAN_VERSIONS = Path("/usr/lib/postgresql")


def postgres_programs() -> Path:
    """The folder of the server's programs. Debian keeps it off the path."""
    on_path = [Path(found).resolve()] if (found := shutil.which("postgres")) else []
    debian = _DEBIAN_VERSIONS.glob("[1-9][0-9]/bin/postgres")
    for server in (*on_path, *sorted(debian, reverse=True)):
        if server.with_name("initdb").exists():
            return server.parent
    raise SetupError(
        "The testbed needs PostgreSQL's `postgres` and `initdb`, which are not on the path. "
        "Install them with `apt install postgresql` or `conda install -c conda-forge postgresql`. "
        "No server has to be running."
    )


class Postgres:
    """A server of its own, from now until `stop`, which clients know by `name`."""

    def __init__(self, name: str, port: int, log: Path) -> None:
        # With `hostaddr`, the name is never looked up. It only names the peer in the spans.
        self.url = (
            f"postgresql+psycopg://{_USER}@{name}:{port}/postgres"
            f"?hostaddr={LOOPBACK}&sslmode=disable&gssencmode=disable"
        )
        self.environment = {"PGPASSWORD": secrets.token_hex(16)}
        """What a client needs besides the URL."""
        programs = str(postgres_programs())
        settings = {"programs": programs, "port": port, "user": _USER, "items": ITEMS}
        self._child = Child("PostgreSQL", "database", settings, log, self.environment)

    def wait_until_ready(self) -> None:
        self._child.wait_until_logged("ready to accept connections")

    def stop(self) -> None:
        self._child.stop()
