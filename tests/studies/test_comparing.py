import numpy as np
import pytest

from cloudrudder.studies.claims import as_markdown, as_table, is_markdown
from cloudrudder.studies.comparing import lower_claim

BEST, WORSE = np.array([[100.0, 200, 300]]), np.array([[400.0, 500, 600]])


@pytest.mark.parametrize(
    ("saved", "by", "measured", "holds"),
    [
        ([38, 40, 42], 0.15, "20.0% below (17.5% to 22.5%): 160 against 200", True),
        ([38, 40, 42], 0.19, "20.0% below (17.5% to 22.5%): 160 against 200", False),
        ([0, 40, 80], 0, "20.0% below (-29.7% to 69.7%): 160 against 200", False),
        ([-38, -40, -42], 0, "20.0% above (17.5% to 22.5%): 240 against 200", False),
    ],
)
def test_a_claim_holds_if_its_whole_interval_beats_the_best_rival(saved, by, measured, holds):
    scores = {"ours": BEST - saved, "worse": WORSE, "best": BEST}
    claim = lower_claim("name", "published", scores, "ours", ["worse", "best"], by)
    assert (claim.measured, claim.holds) == (f"{measured} of `best`", holds)


@pytest.mark.parametrize(("size", "is_as_large"), [(0.15, True), (0.25, False), (None, None)])
def test_the_size_of_a_gain_is_judged_apart_and_against_the_best_rival(size, is_as_large):
    scores = {"ours": BEST - [38, 40, 42], "worse": WORSE, "best": BEST}
    claim = lower_claim("name", "", scores, "ours", ["worse", "best"], size=size, theirs="worse")
    assert (claim.holds, claim.size) == (True, is_as_large)
    assert "against `worse`, 68.0% below" in claim.measured
    assert as_table([claim])[0][-1] == ("Holds" if size is None else "Size")
    assert is_markdown(as_markdown([claim]))
