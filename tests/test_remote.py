"""Faults of servers and the care of credentials, as a user of the command line meets them."""

import base64
import json
import ssl
import subprocess
import time
from urllib.parse import quote

import pytest

import cloudrudder as cr
from cloudrudder import remote
from cloudrudder.remote import Server
from tests.conftest import require_program
from tests.loopback import Reply, answering, forwarded, refusing
from tests.metrics.conftest import prometheus_with  # noqa: F401
from tests.metrics.exporters import HOUR, cpu
from tests.traces.stores.stand_ins import NewJaeger, random_traces

PERIOD = ("--since", HOUR["since"], "--until", HOUR["until"], "--history", "1h")
TOKEN, TENANT, PASSWORD = "s3cretA/s3cretB+s3cretC=", "s3cret-tenant", "s3cret@word"
OK = Reply({})


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(remote, "_BACKOFF", 0)


@pytest.fixture(scope="module")
def prometheus(prometheus_with):  # noqa: F811
    return prometheus_with([cpu("shop", "web-0", 0.5)])


@pytest.fixture
def collect(cli):
    return lambda *flags: cli("collect", "-o", "out", *PERIOD, *flags)


@pytest.fixture
def refusal(collect):
    """The one message with which `collect` stops."""

    def run(url, product="prometheus"):
        result = collect(f"--{product}", url)
        assert (result.code, result.out, result.err.count("error:")) == (2, "", 1), result.err
        assert "Traceback" not in result.err
        return " ".join(result.err.split())

    return run


def get(url):
    return Server("Prometheus", url, "url").get("/api")


@pytest.mark.parametrize("product", ["prometheus", "jaeger", "tempo"])
@pytest.mark.parametrize(
    ("reply", "tries", "message"),
    [
        (Reply(b"no", 401), 1, "wants credentials (HTTP 401). Put a token in CLOUDRUDDER_"),
        (Reply(b"slow down", 429), 4, 'HTTP 429 4 times, "slow down"'),
        (Reply(b"<html>", 502), 4, "HTTP 502 4 times. Try again"),
        (Reply(b"\xff" * 9999, 500), 4, "HTTP 500 4 times"),
        (Reply(b"<html>Sign in</html>"), None, "is a web page"),
        (Reply(b""), 1, "is empty"),
        (Reply(b"\xff\x00"), 1, "is not the JSON"),
        (Reply([1]), 1, "is not the JSON"),
        (Reply(b'{"status":"success","data":["a'), 1, "is cut off"),
        (Reply(b'{"status"', headers={"Content-Length": 99}), 4, "broke off"),
        (Reply(b"{}", headers={"Content-Encoding": "gzip"}), 1, "broke off"),
        (Reply(b"", 302, {"Location": "/again"}), 4, "HTTP 302"),
    ],
)
def test_a_fault_gives_one_message_after_bounded_tries(refusal, product, reply, tries, message):
    with answering(lambda _: reply) as server:
        said = refusal(server.url, product)
    assert f"{product.title()} at {server.url}: " in said
    assert message in said
    assert len(said) < 600
    assert tries in (None, len(server.requests))


@pytest.mark.parametrize("product", ["prometheus", "jaeger", "tempo"])
def test_an_unreachable_server_is_named(refusal, product):
    with refusing() as url:
        assert f"at {url}: it cannot be reached" in refusal(url, product)


def test_a_server_that_does_not_answer_is_given_up(refusal, monkeypatch):
    monkeypatch.setattr(remote, "_ANSWER_SECONDS", 0.02)
    with answering(lambda _: time.sleep(0.3) or OK) as server:
        assert "no answer in 0.02 s" in refusal(server.url)


@pytest.mark.parametrize(("wanted", "least", "most"), [(1, 1, 5), (3600, 2, 6)])
def test_retry_after_is_heeded_up_to_a_bound(monkeypatch, wanted, least, most):
    monkeypatch.setattr(remote, "_LONGEST_PAUSE", 2)
    replies, began = [OK, Reply(b"", 429, {"Retry-After": wanted})], time.monotonic()
    with answering(lambda _: replies.pop()) as server:
        assert get(server.url) == b"{}"
    assert least <= time.monotonic() - began < most


@pytest.mark.parametrize("fault", [Reply(b"", 503), Reply(b"{", headers={"Content-Length": 9})])
def test_a_passing_fault_changes_nothing(prometheus, fault):
    def answer(request):
        return fault if len(proxy.requests) % 2 else forwarded(request, prometheus)

    with answering(answer) as proxy:
        frame = cr.read_metrics(proxy.url, **HOUR).to_frame()
    assert frame["cpu"].tolist() == pytest.approx([0.5] * 120)


@pytest.mark.parametrize(
    ("remark", "is_whole"),
    [
        ({"warnings": ["results truncated due to limit"]}, False),
        ({"isPartial": True}, False),
        ({"warnings": ["PromQL info: metric might not be a counter"], "infos": ["x"]}, True),
    ],
)
def test_a_part_of_the_data_is_refused(prometheus, collect, refusal, remark, is_whole):
    def answer(request):
        reply = json.loads(forwarded(request, prometheus).body)
        return Reply(reply | remark if "max by" in request.fields.get("query", "") else reply)

    with answering(answer) as proxy:
        if is_whole:
            assert collect("--prometheus", proxy.url).code == 0
        else:
            assert "only a part of the data" in refusal(proxy.url)


def test_a_certificate_is_verified(refusal, monkeypatch, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = [require_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with answering(lambda _: OK, tls) as server:
        assert "signed certificate). For a private authority" in refusal(server.url)
        assert not server.requests
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert get(server.url) == b"{}"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_redirect_to_another_port_or_host_is_not_followed(refusal, monkeypatch, host):
    monkeypatch.setenv("CLOUDRUDDER_PROMETHEUS_TOKEN", TOKEN)
    with answering(lambda _: OK) as other:
        target = other.url.replace("127.0.0.1", host)
        moved = Reply(b"", 307, {"Location": f"{target}/login?token={TOKEN}"})
        with answering(lambda _: moved) as server:
            assert f"redirects to {target}, where" in refusal(server.url)
    assert not other.requests


@pytest.mark.parametrize("spelling", ["{}/a/prom", "{}/a/prom/"])
def test_a_path_is_kept_and_only_get_is_used(prometheus, collect, spelling):
    def answer(request):
        request.target = request.target.removeprefix("/a/prom")
        return forwarded(request, prometheus)

    with answering(answer) as proxy:
        address = spelling.format(proxy.url.removeprefix("http://"))
        assert collect("--prometheus", address).code == 0
    assert {(one.method, one.path[:15]) for one in proxy.requests} == {("GET", "/a/prom/api/v1/")}


@pytest.fixture(params=["variables", "files", "address"])
def credentials(request, monkeypatch, tmp_path):
    """Prometheus's. Gives how to write its URL, and the headers that it must then get."""
    if request.param == "address":
        basic = base64.b64encode(f"s3cret-user:{PASSWORD}".encode()).decode()
        login = f"//s3cret-user:{quote(PASSWORD)}@"
        return lambda url: url.replace("//", login), {"Authorization": f"Basic {basic}"}
    for name, text in (("TOKEN", TOKEN), ("HEADERS", f"X-Scope-OrgID: {TENANT}")):
        if request.param == "files":
            (tmp_path / name).write_text(f"{text}\r\n", "utf-8-sig")
            monkeypatch.setenv(f"CLOUDRUDDER_PROMETHEUS_{name}_FILE", str(tmp_path / name))
        else:
            monkeypatch.setenv(f"CLOUDRUDDER_PROMETHEUS_{name}", text)
    return str, {"Authorization": f"Bearer {TOKEN}", "X-Scope-OrgID": TENANT}


def test_credentials_go_to_their_server_and_nowhere_else(
    prometheus, collect, credentials, tmp_path
):
    spelled, headers = credentials
    with (
        answering(lambda request: forwarded(request, prometheus)) as proxy,
        answering(NewJaeger(random_traces(9, 60))) as jaeger,
    ):
        result = collect("--prometheus", spelled(proxy.url), "--jaeger", jaeger.url, "--json")
        shown = repr(cr.read_metrics(spelled(proxy.url), **HOUR))
    assert result.code == 0
    assert all({name: one.headers[name] for name in headers} == headers for one in proxy.requests)
    assert not any(name in one.headers for one in jaeger.requests for name in headers)
    folder = tmp_path / "out"
    saved = (folder / "collection.json").read_text() + str(cr.read_metrics(folder).timeline.facts)
    assert "s3cret" not in result.out + result.err + shown + saved
    assert "127.0.0.1" not in saved


@pytest.mark.parametrize("status", [200, 400, 401, 422, 500])
def test_credentials_that_a_server_repeats_are_not_shown(refusal, credentials, status):
    spelled, headers = credentials
    sent = " ".join(headers.values())
    if sent.startswith("Basic"):
        sent += f" s3cret-user {PASSWORD}"
    echo = f"got {sent}, {quote(sent, safe=' ')}, " + sent.replace("/", "\\/")
    reply = Reply({"status": "success", "data": [], "warnings": [echo]}, status)
    with answering(lambda _: reply) as server:
        said = refusal(spelled(server.url))
    assert ("got ***" in said) == (status != 401)
    assert "s3cret" not in said
    assert headers["Authorization"][7:20] not in said


def test_an_empty_file_is_not_taken_for_no_token(refusal, monkeypatch, tmp_path):
    (file := tmp_path / "token").write_text("\n")
    monkeypatch.setenv("CLOUDRUDDER_PROMETHEUS_TOKEN_FILE", str(file))
    with answering(lambda _: OK) as server:
        assert "_TOKEN_FILE: the file that it names is empty" in refusal(server.url)
    assert not server.requests


def test_a_tokens_file_is_read_again_once_it_is_renewed(monkeypatch, tmp_path):
    monkeypatch.setenv("CLOUDRUDDER_TEMPO_TOKEN_FILE", str(file := tmp_path / "token"))
    with answering(lambda _: OK) as stand_in:
        server = Server("Tempo", stand_in.url, "url")
        for token in ("old", "Bearer new"):
            file.write_text(token)
            server.get("/")
    sent = [one.headers["Authorization"] for one in stand_in.requests]
    assert sent == ["Bearer old", "Bearer new"]


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("TOKEN", "s3cret\nX: y"),
        ("TOKEN", "s3cré"),
        ("HEADERS", "s3cret"),
        ("TOKEN_FILE", "s3cret"),
    ],
)
def test_malformed_credentials_are_neither_sent_nor_shown(refusal, monkeypatch, variable, text):
    monkeypatch.setenv(name := f"CLOUDRUDDER_PROMETHEUS_{variable}", text)
    with answering(lambda _: OK) as server:
        said = refusal(server.url)
    assert (f"{name}: " in said, "s3cr" in said, server.requests) == (True, False, [])


@pytest.mark.parametrize(
    "spelling",
    [
        "ftp://u:s3cret@{}",
        "http://{}/?s3cret",
        "http://u:s3cret/x@{}",
        "http://s3cret @{}",
        "http://",
    ],
)
def test_a_malformed_address_is_neither_asked_nor_shown(refusal, spelling):
    with answering(lambda _: OK) as server:
        said = refusal(spelling.format(server.url.removeprefix("http://")))
    assert ("--prometheus: " in said, "s3cret" in said, server.requests) == (True, False, [])
