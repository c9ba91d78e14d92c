"""The one schema of observations."""

import numpy as np

import bayesbandit as bb


def test_optional_columns_follow_their_rows():
    rows = bb.Rows(
        np.array([0, 1, 0]),
        np.array([1.0, 2.0, 3.0]),
        arm_context=np.array([[10.0, 20.0, 30.0]]),
        sd=np.array([0.1, 0.2, 0.3]),
        time=np.array([5.0, 6.0, 7.0]),
    )
    first, second = rows.by_arm()
    assert (first.time.tolist(), second.sd.tolist()) == ([5, 7], [0.2])
    assert rows[rows.reward > 1].arm_context.tolist() == [[20, 30]]


def test_rows_without_an_optional_column_join_those_with_it():
    plain = bb.Rows(np.array([0]), np.array([1.0]), trials=4.0)
    joined = bb.Rows.joined([plain, plain.replace(sd=np.array([0.5]))])
    np.testing.assert_equal(joined.sd, [np.nan, 0.5])
    assert (joined.time, joined.total) == (None, 8)
