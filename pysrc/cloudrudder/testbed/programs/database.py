"""PostgreSQL on loopback, in a temporary folder that goes with it."""

import json
import os
import pwd
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .tether import hold

_SCHEMA = (
    "CREATE TABLE items AS SELECT id, md5(id::text) AS name FROM generate_series(1, {items}) id;"
    "ALTER TABLE items ADD PRIMARY KEY (id); ANALYZE items;\n"
)
_OPTIONS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "shared_buffers": "16MB",
    "max_connections": 200,
    "fsync": "off",
    "autovacuum": "off",
}


def main(programs: str, port: int, user: str, items: int) -> None:
    """The user's password is `PGPASSWORD`, since anyone can read a command line."""
    is_root = os.geteuid() == 0
    # Root's own temporary folder may be closed to others.
    with tempfile.TemporaryDirectory(prefix="testbed-", dir="/tmp" if is_root else None) as folder:
        Path(folder, "password").write_text(os.environ["PGPASSWORD"])
        run_as: dict[str, Any] = {"cwd": folder, "stdout": sys.stderr}
        if is_root:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            for path in (folder, Path(folder, "password")):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
            run_as |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        initdb, postgres = (str(Path(programs, name)) for name in ("initdb", "postgres"))
        access = [f"--username={user}", "--pwfile=password", "--auth=scram-sha-256"]
        options = [f"--{name}={value}" for name, value in _OPTIONS.items()]
        try:
            subprocess.run(
                [initdb, "-D", "data", *access, "--no-sync", "--no-locale", "--encoding=UTF8"],
                input=b"",
                check=True,
                **run_as,
            )
            subprocess.run(
                [postgres, "--single", "-D", "data", *options, "postgres"],
                input=_SCHEMA.format(items=items).encode(),
                check=True,
                **run_as,
            )
        except PermissionError:
            sys.exit(
                f"PostgreSQL does not run as root, and the user nobody may not run {programs}. "
                "Install it where everyone can read it, or run the testbed as another user."
            )
        except subprocess.CalledProcessError as error:
            sys.exit(error.returncode)
        command = [postgres, "-D", "data", *options, f"--port={port}"]
        # On SIGTERM it would wait for its clients.
        hold(subprocess.Popen(command, stdin=subprocess.DEVNULL, **run_as), signal.SIGINT)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
