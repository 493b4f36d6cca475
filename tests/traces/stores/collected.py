"""Collecting the last minute before `END`, and comparing it with what a store was given."""

import cloudrudder as cr
from tests.traces.stores.stand_ins import END, SECOND

MINUTE = {"since": str(END - 60), "until": str(END)}


def in_minute(traces):
    return [one for one in traces if (END - 60) * SECOND <= one.start < END * SECOND]


def assert_holds(collection, traces):
    """Reading would hide a repeat, which the count of lines does not."""
    spans = cr.read_traces(collection.folder)
    assert collection.traces == len(traces)
    assert spans.start.tolist() == sorted(span[3] for one in traces for span in one.spans)
