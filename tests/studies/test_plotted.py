import numpy as np
from matplotlib.figure import Figure

from cloudrudder.studies.plotted import plotted_numbers


def test_the_table_has_what_each_panel_shows():
    figure = Figure()
    left, right = figure.subplots(1, 2)
    left.plot([1, 2], [3, 4], label="ours")
    left.axhline(7, label="limit")
    left.scatter([5], [6], label="theirs")
    left.set_title("Latency")
    right.barh(["slow", "fast"], [8, 9], left=[1, 1], label="watts")
    rows = plotted_numbers(figure).replace(np.nan, None).to_numpy().tolist()
    assert rows == [
        ["Latency", "ours", "line", 1, 3, None],
        ["Latency", "ours", "line", 2, 4, None],
        *[["Latency", "limit", "line", None, 7, None]] * 2,
        ["Latency", "theirs", "point", 5, 6, None],
        ["2", "watts", "bar", None, "slow", 8],
        ["2", "watts", "bar", None, "fast", 9],
    ]
