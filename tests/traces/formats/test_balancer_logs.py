"""HAProxy, nginx and AWS ALB. `tests/proxies` also reads what the real programs log."""

import heapq
import json
import random
import re

import pandas as pd
import pytest

import cloudrudder as cr
from tests.recording import EPOCH
from tests.traces.contents import requests, requests_of
from tests.writers import (
    alb_line,
    combined_line,
    haproxy_line,
    ingress_line,
    iso,
    log_date,
    milliseconds,
    moment,
    nginx_line,
    one_tier,
)

SPANS = one_tier(50)
FIRST = SPANS[0]


def haproxy_clf(span):
    took, fraction = milliseconds(span), moment(span.start).microsecond // 1000
    return (
        f'192.0.2.1 - - [{log_date(span.start)} +0000] "GET / HTTP/1.1" 200 115 "" "" 4000 '
        f'{fraction:03} "fe" "api" "{span.host}" 0 0 0 {took} {took} ---- 1 1 0 0 0 0 0 "" ""'
    )


def nginx_json(span):
    took = f"{span.end - span.start:.3f}"
    return json.dumps(
        {
            "msec": f"{EPOCH + span.end:.3f}",
            "request": "GET / HTTP/1.1",
            "status": "200",
            "request_time": took,
            "upstream_addr": span.host,
            "upstream_response_time": took,
        }
    )


def nginx_bare(span):
    took = f"{span.end - span.start:.3f}"
    return f'{EPOCH + span.end:.3f} "GET / HTTP/1.1" 200 {took} {span.host} {took} 200'


VARIANTS = {
    "haproxy with tls": lambda s: haproxy_line(s).replace(" fe ", " fe~ "),
    "haproxy with captures": lambda s: haproxy_line(s).replace(' "', ' {a.com|"x" y} {text} "'),
    "haproxy with logasap": lambda s: re.sub(r"/(\d+) 200 115", r"/+\1 200 +115", haproxy_line(s)),
    "haproxy cut short": lambda s: haproxy_line(s).removesuffix(' HTTP/1.1"'),
    "haproxy over ipv6": lambda s: haproxy_line(s).replace("192.0.2.1", "::ffff:192.0.2.1"),
    "haproxy over http/2": lambda s: haproxy_line(s).replace(" / ", " https://a.com/ "),
    "haproxy clf": haproxy_clf,
    "haproxy in docker's json": lambda s: json.dumps({"log": haproxy_line(s) + "\n"}),
    "nginx json": nginx_json,
    "nginx without labels": nginx_bare,
    "nginx without quotes": lambda s: re.sub(r'="([^"]*)"', r"=\1", nginx_line(s)),
    "alb with new fields": lambda s: alb_line(s) + ' "-" "-" "10.0.0.9:80" "200" "-" "-" TID_1 7',
    "alb before 2018": lambda s: alb_line(s).partition(' "Root=')[0],
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_reads_the_same(saved, variant):
    assert requests(saved(list(map(VARIANTS[variant], SPANS)))) == requests_of(SPANS)


def haproxy(timers, status=200, server="a", state="----", retries="0"):
    return (
        f"127.0.0.1:47042 [25/Dec/2026:11:38:59.206] fe be/{server} {timers} {status} 115 - - "
        f'{state} 1/1/0/0/{retries} 0/0 "GET /slow HTTP/1.1"'
    )


def test_haproxy_timers_part_the_client_from_the_server(saved):
    spans = cr.read_traces(saved([haproxy("40/5/1/300/446")]))
    server, queue, rest = spans.to_frame().itertuples()
    assert (queue.duration, queue.kind) == (0.005, "client")
    assert server.start == pd.Timestamp("2026-12-25 11:38:59.246Z")
    assert (server.duration, rest.duration, rest.kind) == (0.406, 0.1, "client")


def test_haproxy_lines_that_are_no_answered_requests_are_told_apart(saved):
    lines = [
        "Proxy fe started.",
        haproxy("0/0/0/307/307"),
        haproxy("1/0/-1/-1/3005", 503, state="SC--", retries="+3"),
        haproxy("0/-1/-1/-1/0", 503, server="<NOSRV>"),
        "127.0.0.1:47042 [25/Dec/2026:11:38:59.206] fe be/a 0/0/5007 212 -- 0/0/0/0/3 0/0",
    ]
    spans = cr.read_traces(saved(lines))
    outcomes = spans.to_frame()[["replica", "failed"]].to_numpy().tolist()
    assert outcomes == [["a", False], ["", True], ["a", True]]
    assert [one.first[-1] for one in spans.skipped.values()] == ["1", "5"]
    assert "tried a request again" in next(iter(spans.remarks))
    with pytest.raises(cr.InputError, match="option httplog"):
        cr.read_traces(saved(lines[-1:]))


def test_equal_haproxy_lines_are_repeats_unless_both_fit_in_one_millisecond(saved):
    spans = cr.read_traces(saved([haproxy("0/0/0/0/0"), haproxy("0/0/0/9/9")] * 2))
    assert sorted(spans.to_frame().duration) == [0, 0, 0.009]


def test_the_combined_format_is_refused_with_a_format_that_works(saved):
    with pytest.raises(cr.InputError, match=r"api\.log.*no duration") as refusal:
        cr.read_traces(saved(list(map(combined_line, SPANS))))
    template = "".join(re.findall(r"'(\$remote.*|\"\$http.*|ua=.*)'", str(refusal.value)))
    took = f"{FIRST.end - FIRST.start:.3f}"
    values = {
        "time_local": f"{log_date(FIRST.end)} +0000",
        "request": "GET / HTTP/1.1",
        "status": "200",
        "msec": f"{EPOCH + FIRST.end:.3f}",
        "request_time": took,
        "upstream_addr": FIRST.host,
        "upstream_response_time": took,
    }
    line = re.sub(r"\$(\w+)", lambda name: values.get(name[1], "-"), template)
    assert requests(saved([line])) == requests_of([FIRST])


def nginx(servers, times, status=200):
    return f'1700000001.000 "GET / HTTP/1.1" {status} 1.000 {servers} {times} {status}'


def test_each_of_nginxs_tries_is_load_on_its_own_server(saved):
    line = nginx("unix:/run/a.sock, [::1]:80", "0.250, 0.750")
    frame = cr.read_traces(saved([line])).to_frame()
    assert frame[["replica", "duration", "failed"]].to_numpy().tolist() == [
        ["unix:/run/a.sock", 0.25, True],
        ["[::1]:80", 0.75, False],
    ]


def visits_of(spans):
    frame = spans.to_frame().query("kind == 'server'")
    frame["is_root"] = frame.parent < 0
    return frame[["service", "replica", "duration", "status", "is_root"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("servers", "codes", "expected"),
    [
        (
            "10.0.0.1:80 : 10.0.0.9:80",
            "200 : 200",
            [
                ["api", "10.0.0.1:80", 1, "ok", True],
                ["api-redirect", "10.0.0.9:80", 0.75, "ok", False],
            ],
        ),
        (
            "10.0.0.1:80 : 10.0.0.1:80",
            "200 : 200",
            [["api", "10.0.0.1:80", 1, "ok", True], ["api", "10.0.0.1:80", 0.75, "ok", False]],
        ),
        (
            "10.0.0.1:80 : 10.0.0.9:80",
            "502 : 200",
            [
                ["api", "10.0.0.1:80", 0.25, "502", True],
                ["api-redirect", "10.0.0.9:80", 0.75, "ok", True],
            ],
        ),
        (
            "10.0.0.1:80, 10.0.0.2:80",
            "504, 200",
            [["api", "10.0.0.1:80", 0.25, "504", True], ["api", "10.0.0.2:80", 0.75, "ok", True]],
        ),
    ],
    ids=["to another group", "to the same server", "after a failure", "no redirect"],
)
def test_an_internal_redirect_is_a_call_within_one_request(saved, servers, codes, expected):
    times = "0.250 : 0.750" if " : " in servers else "0.250, 0.750"
    line = f'1700000001.000 "GET / HTTP/1.1" 200 1.000 {servers} {times} {codes}'
    assert visits_of(cr.read_traces(saved([line]))) == expected


def test_a_servers_own_status_counts_where_the_proxy_hides_it(saved):
    hidden = nginx_line(FIRST).replace('us="200"', 'us="404"')
    assert cr.read_traces(saved([hidden])).to_frame().status.tolist() == ["404"]
    unlabelled_length = nginx("10.0.0.2:80", "1.000").removesuffix("200") + "512"
    assert cr.read_traces(saved([unlabelled_length])).to_frame().status.tolist() == ["ok"]


@pytest.mark.parametrize(("queues", "waits"), [("0/3", [0.2]), ("0/0", [0.2]), ("3/0", [0.2])])
def test_a_wait_in_either_of_haproxys_queues_is_outside_the_server(saved, queues, waits):
    line = haproxy("0/200/0/100/300").replace(' 0/0 "', f' {queues} "')
    frame = cr.read_traces(saved([line])).to_frame()
    assert frame.duration.tolist() == [0.3, *waits]
    assert frame.start.nunique() == 1


def test_the_shared_queue_shows_each_servers_connection_limit(saved):
    chance, now, slots, lines = random.Random(0), 0, [(0, name) for name in "aabbbbb"], []
    for _ in range(600):
        now += round(chance.expovariate(0.06))
        free, server = heapq.heappop(slots)
        queued, work = max(free - now, 0), chance.randint(20, 200)
        heapq.heappush(slots, (now + queued + work, server))
        line = haproxy(f"0/{queued}/0/{work}/{queued + work}", server=server)
        lines.append(line.replace("59.206", f"{now / 1000:06.3f}"))
    replicas = cr.fit(cr.read_traces(saved(lines))).predict(method="fluid").replicas
    assert (replicas["a"].workers, replicas["b"].workers) == (2, 5)
    assert {one.workers_source for one in replicas.values()} == {"estimated"}


@pytest.mark.parametrize(
    ("timers", "code", "state", "expected"),
    [
        ("0/0/0/-1/900", 504, "sH--", "timeout"),
        ("0/0/0/9/900", 200, "sD--", "timeout"),
        ("0/0/0/9/10", 200, "SD--", "error"),
        ("0/0/0/-1/900", 400, "CH--", "error"),
        ("0/0/0/9/10", 200, "CD--", "ok"),
        ("0/0/0/9/10", 403, "----", "403"),
    ],
)
def test_haproxys_termination_state_is_read(saved, timers, code, state, expected):
    spans = cr.read_traces(saved([haproxy(timers, code, state=state)]))
    assert spans.to_frame().status[0] == expected


def test_nginx_lines_without_a_server_are_counted_and_a_client_that_left_is_a_failure(saved):
    lines = [nginx("10.0.0.2:80", "-", 499), nginx("-", "-", 404), nginx("api", "0.000", 502)]
    spans = cr.read_traces(saved(lines))
    outcomes = spans.to_frame()[["replica", "status"]].to_numpy().tolist()
    assert sorted(outcomes) == [["", "502"], ["10.0.0.2:80", "499"]]
    assert sum(one.count for one in spans.skipped.values()) == 1


def test_a_slow_client_is_latency_but_no_load(saved):
    frame = cr.read_traces(saved([nginx("10.0.0.2:80", "0.200")])).to_frame()
    assert frame[["kind", "duration"]].to_numpy().tolist() == [["server", 1], ["client", 0.8]]


@pytest.mark.parametrize(
    "write",
    [
        ingress_line,
        lambda s: ingress_line(s).replace(" - - ", " - [192.0.2.1] - - ").replace(" []", ""),
        lambda s: re.sub(r"\[\d.*?\]", iso(s.end, "seconds"), ingress_line(s), count=1),
    ],
    ids=["ingress-nginx", "old ingress-nginx", "iso8601"],
)
def test_whole_seconds_give_the_rate_and_the_latency_but_no_cores(saved, write):
    spans = one_tier(2000)
    found = cr.read_traces(saved(list(map(write, spans)), "controller.log"))
    summary = cr.inspect(found)
    assert sorted(found.to_frame().duration * 1e3) == pytest.approx(
        sorted(map(milliseconds, spans))
    )
    assert summary.rate == pytest.approx(2000 / max(span.end for span in spans), rel=0.02)
    assert summary.checks["coarse_clocks"].count == 2000
    replicas = cr.fit(found).predict().replicas.values()
    assert {(one.service, one.cores_source) for one in replicas} == {("api", "assumed")}


def test_alb_lines_that_are_no_answered_requests_are_told_apart(saved, tmp_path):
    line = alb_line(FIRST)
    timed_out = re.sub(r"0\.000 \S+ 0\.000 200 200", "-1 -1 -1 504 -", line)
    saved([line, timed_out, line.replace("https ", "wss ", 1), line.replace(FIRST.host, "-")])
    saved("Enable AccessLog for ELB: app/lb/50dc at 2023-11-14T22:13:20.000Z", "ELBTestFile")
    spans = cr.read_traces(tmp_path)
    assert spans.failed.tolist() == [False, True]
    assert [one.count for one in spans.skipped.values()] == [1, 1]
