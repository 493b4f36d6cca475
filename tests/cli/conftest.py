import json
from types import SimpleNamespace

import pytest

from cloudrudder.cli import main


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        strict = (
            json.loads(out, parse_constant=pytest.fail) if "--json" in arguments and out else None
        )
        return SimpleNamespace(code=stop.value.code, out=out, err=err, json=strict)

    return run
