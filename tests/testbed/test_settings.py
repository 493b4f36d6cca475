import re
import sys

import pytest

import cloudrudder as cr
from cloudrudder.testbed import children, postgres, proxies
from cloudrudder.testbed.settings import checked_endpoint, whole_weights
from cloudrudder.testbed.shop import Shop


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"proxy": "ngnix"}, "Did you mean 'nginx'?"),
        ({"rate": 501}, "at most 500 requests a second"),
        ({"rate": "100x"}, "at most 500 requests a second"),
        ({"rate": -1}, "rate: -1 is negative"),
        ({"rate": "nan"}, "rate: 'nan' will not do"),
        ({"duration": "5h"}, "at most 4h"),
        ({"duration": "60"}, "Write 60ms or 60s"),
        ({"duration": float("inf")}, "duration: inf will not do"),
        ({"time_scale": 0.001}, "from 0.1 to 1"),
        ({"sample_rate": 0}, "sample_rate: 0 will not do"),
        ({"sample_rate": 10}, "at most 1"),
        ({"seed": -1}, "seed"),
        ({"weights": {"b1": 1, "b2": 1}}, "none for b3"),
        ({"weights": {"b1": 1, "b2": 1, "b4": 1}}, "no backend named 'b4'"),
        ({"weights": {"b1": 0, "b2": 0, "b3": 0}}, "all are 0"),
        ({"app": "gunicron"}, "Did you mean 'gunicorn'?"),
        ({"workers": {"web": 2}}, "or use app='gunicorn'"),
        ({"app": "gunicorn", "time_scale": 0.5}, "or use app='emulated'"),
        ({"app": "gunicorn", "proxy": "nginx"}, "behind haproxy only"),
        ({"app": "gunicorn", "weights": {"b1": 1}}, "no backend named 'b1'"),
        ({"app": "gunicorn", "workers": {"api-d": 2}}, "no service or replica named 'api-d'"),
        ({"app": "gunicorn", "workers": {"web": 33}}, "workers['web']: 33 will not do"),
        ({"app": "gunicorn", "connections": {"web:db": 2}}, "no pool named 'web:db'"),
        ({"app": "gunicorn", "connections": {"db": 0}}, "from 1 to 32"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_starts(given, message):
    with pytest.raises(cr.InputError, match=re.escape(message)):
        cr.Testbed(**given)


@pytest.mark.parametrize(
    "text", ["http://collector.invalid:4318", "https://127.0.0.1:4318", "127.0.0.1", "[::1", ""]
)
def test_an_endpoint_must_be_a_port_on_loopback(text):
    with pytest.raises(cr.InputError, match="loopback only"):
        checked_endpoint(text)


def test_an_endpoint_gets_the_usual_path_unless_it_has_one():
    assert checked_endpoint("localhost:4318") == "http://127.0.0.1:4318/v1/traces"
    assert checked_endpoint("http://[::1]:4318/spans") == "http://[::1]:4318/spans"


def test_weights_become_percents_and_a_small_one_keeps_some_traffic():
    weights = whole_weights({"b3": 0, "b2": 1e-4, "b1": 0.5}, ["b1", "b2", "b3"])
    assert weights == {"b1": 99, "b2": 1, "b3": 0}


def test_it_says_so_when_it_is_not_running():
    with pytest.raises(cr.InputError, match="inside `with"):
        cr.Testbed().measure(1)


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(cr.SetupError, match="needs aiohttp.*`testbed` extra"):
        children.require_extra()


def test_a_missing_library_of_the_gunicorn_application_names_its_extra(require, monkeypatch):
    require("aiohttp")
    monkeypatch.setitem(sys.modules, "flask", None)
    with pytest.raises(cr.SetupError, match=r"flask.*\[gunicorn\]"), cr.Testbed(app="gunicorn"):
        pass


def test_a_replicas_threads_win_over_those_of_its_service():
    workers = Shop({"api-b": 3, "api": 2}).workers
    assert workers == {"web": 16, "api-a": 2, "api-b": 3, "api-c": 2}


def test_postgres_is_found_off_the_path_where_debian_keeps_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(postgres, "_DEBIAN_VERSIONS", tmp_path)
    with pytest.raises(cr.SetupError, match="apt install postgresql"):
        postgres.postgres_programs()
    for version in ("15", "17"):
        (tmp_path / version / "bin").mkdir(parents=True)
        for name in ("postgres", "initdb"):
            (tmp_path / version / "bin" / name).touch()
    assert postgres.postgres_programs() == tmp_path / "17/bin"


def test_a_missing_proxy_names_its_package_and_leaves_no_folder(
    require_testbed, monkeypatch, tmp_path
):
    require_testbed()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(proxies, "_SYSTEM_PROGRAMS", str(tmp_path))
    with pytest.raises(cr.SetupError, match="apt install haproxy"), cr.Testbed(tmp_path / "run"):
        pass
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("folder", "message"),
    [(".", "already holds haproxy.conf"), ("haproxy.conf/run", "cannot write"), ("$a", "misread")],
)
def test_a_folder_that_will_not_do_is_left_as_it_was(require_testbed, tmp_path, folder, message):
    require_testbed()
    (tmp_path / "haproxy.conf").write_text("mine")
    with pytest.raises(cr.InputError, match=message), cr.Testbed(tmp_path / folder):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
