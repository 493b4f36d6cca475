import pytest

import cloudrudder as cr
from tests.loopback import answering
from tests.traces.stores.collected import MINUTE, assert_holds, in_minute
from tests.traces.stores.stand_ins import END, SECOND, Tempo, Trace, random_traces

TRACES = [*random_traces(250, 70), Trace(1, (END - 10) * SECOND), Trace(2, END * SECOND)]


@pytest.fixture
def collect(tmp_path):
    def run(tempo, **options):
        with answering(tempo) as server:
            return cr.collect(tmp_path, tempo=server.url, **MINUTE, **options)

    return run


@pytest.mark.parametrize(
    "quirks",
    [{}, {"max_limit": 15}, {"cap": 15}, {"cap": 25, "counts_jobs": False}, {"has_v2": False}],
    ids=str,
)
def test_every_trace_of_the_period_is_taken_once(collect, quirks):
    assert_holds(collect(Tempo(TRACES, **quirks)), in_minute(TRACES))


def test_a_second_with_more_traces_than_the_limit_is_refused(collect):
    with pytest.raises(cr.InputError, match="search of 1 s at .* cut short, at 3 traces"):
        collect(Tempo(TRACES, max_limit=3))


def test_a_partial_trace_is_kept_and_remarked_on(collect):
    collection = collect(Tempo(in_minute(TRACES)[:30] + TRACES[-2:], partial={1}))
    assert collection.traces == 31
    assert "Tempo calls a trace partial" in str(cr.inspect(cr.read_traces(collection.folder)))


@pytest.mark.parametrize("has_v2", [True, False])
def test_a_trace_that_is_listed_and_not_given_stops_the_run(collect, has_v2):
    with pytest.raises(cr.InputError, match=f"lists the trace {1:032x}, but it gives no spans"):
        collect(Tempo(TRACES, expired={1}, has_v2=has_v2))


def test_names_of_services_stay_text(collect):
    names = ['a" } || { true', "b\\"]
    odd = [one._replace(entry=names[i % 2]) for i, one in enumerate(in_minute(TRACES)[:10])]
    assert_holds(collect(Tempo(odd + TRACES[50:]), service=names), odd)


def test_a_namespace_keeps_its_traces_and_those_that_name_none(collect):
    names = ("shop", "", "other")
    traces = [one._replace(namespace=names[i % 3]) for i, one in enumerate(in_minute(TRACES)[:30])]
    wanted = [one for one in traces if one.namespace != "other"]
    assert_holds(collect(Tempo(traces), namespace="shop"), wanted)


def test_no_match_is_an_error(collect):
    with pytest.raises(cr.InputError, match="Tempo at .* no traces from 2026-01-01T11:59:00Z"):
        collect(Tempo(TRACES), service="nobody")
