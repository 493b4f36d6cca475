import numpy as np
import pytest
from scipy import stats

import cloudrudder as cr


def test_the_intervals_are_those_of_a_t_test_and_a_paired_one():
    result = cr.evaluate("Autoscaling", ["threshold", "oracle"], set={"horizon": 300}, episodes=12)
    first, second = (result.to_frame().loc[name]["return"] for name in ("threshold", "oracle"))
    own, difference = result.returns, result.policies[1].difference
    assert (own.low, own.high) == pytest.approx(stats.ttest_1samp(first, 0).confidence_interval())
    assert (difference.low, difference.high) == pytest.approx(
        stats.ttest_rel(second, first).confidence_interval()
    )
    assert difference.high - difference.low < (own.high - own.low) / 4


def test_noise_that_no_action_changes_cancels_exactly(small_tasks):
    def first(seen):
        return np.zeros(len(seen), int)

    def second(seen):
        return np.ones(len(seen), int)

    result = cr.evaluate("Arms", [first, second], episodes=600)
    assert vars(result.policies[1].difference) == pytest.approx({"mean": 20, "low": 20, "high": 20})
    assert result.to_frame().loc["first"]["return"].nunique() == 600


def test_seeds_share_no_episodes_and_more_episodes_keep_the_first():
    def returns(seed, episodes):
        found = cr.evaluate(
            "LoadBalancing", "random", set={"horizon": 1}, episodes=episodes, seed=seed
        )
        return found.to_frame()["return"].tolist()

    assert returns(0, 3) == returns(0, 5)[:3]
    assert not set(returns(0, 5)) & set(returns(1, 5))
