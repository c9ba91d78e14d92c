"""Raw rows, by name: every form reads alike, and every call takes them."""

import copy
import datetime
import decimal
import enum
import json
import pickle
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesbandit as bb
from bayesbandit.cli import main
from bayesbandit.errors import RowError

ROWS = [
    {"age": 20, "spend": 1.0, "member": True, "device": "phone"},
    {"age": 40, "spend": None, "member": False, "device": "desktop"},
    {"age": 40, "spend": 5.0, "member": False, "device": None},
    {"age": 60, "spend": None, "member": False, "device": "phone"},
]
NAMES = ["age", "spend", "spend is missing", "member", "device=desktop", "device=phone"]
ROOT_2 = 2**0.5
ENCODED = [
    [-ROOT_2, -1, 0, 1, 0, 1],
    [0, 0, 1, 0, 1, 0],
    [0, 1, 0, 0, 0, 0],
    [ROOT_2, 0, 1, 0, 0, 1],
]
FORMS = {
    "dicts": lambda rows: rows,
    "dicts without their gaps": lambda rows: [
        {name: cell for name, cell in row.items() if cell is not None} for row in rows
    ],
    "columns": lambda rows: {name: [row[name] for row in rows] for name in rows[0]},
    "series": lambda rows: dict(pd.DataFrame(rows).items()),
    "pandas": pd.DataFrame,
    "pandas with an index": lambda rows: pd.DataFrame(rows, range(len(rows), 0, -1)),
    "pandas objects": lambda rows: pd.DataFrame(rows, dtype=object),
    "pandas nullable": lambda rows: pd.DataFrame(rows).convert_dtypes(),
    "pandas categories": lambda rows: pd.DataFrame(rows).astype({"device": "category"}),
    "polars": pl.DataFrame,
    "polars categories": lambda rows: pl.DataFrame(rows).cast({"device": pl.Categorical}),
    "polars enum and decimals": lambda rows: pl.DataFrame(rows).cast(
        {"device": pl.Enum(["desktop", "phone"]), "spend": pl.Decimal(8, 2), "age": pl.UInt8}
    ),
}
FEATURES = bb.Features.from_frame(ROWS)


def linear(arms=2, **context):
    return bb.Bandit(arms, bb.models.linear, prior={"mean": 0, "scale": 1}, seed=0, **context)


def one_column(cells, **options):
    return bb.Features.from_frame({"x": cells}, **options)


def both_ways(features, cell):
    """Encode a cell alone and in a column, which must agree."""
    alone = features.encode({"x": cell})
    np.testing.assert_array_equal(features.encode([{"x": cell}] * 2), [alone] * 2)
    return alone.tolist()


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_schema_and_numbers(form):
    features = bb.Features.from_frame(form(ROWS))
    assert features == FEATURES
    assert features.names == NAMES
    np.testing.assert_allclose(features.encode(form(ROWS)), ENCODED, atol=1e-15)


def test_one_row_is_a_dict_or_a_series():
    frame = pd.DataFrame(ROWS)
    for i, expected in enumerate(ENCODED):
        for row in (ROWS[i], frame.iloc[i], frame.convert_dtypes().iloc[i]):
            np.testing.assert_allclose(FEATURES.encode(row), expected, atol=1e-15)


@pytest.mark.parametrize("seed", range(5))
def test_random_tables_match_pandas_own_encoding(seed):
    rng, n = np.random.default_rng(seed), 60
    frame = pd.DataFrame({"a": rng.lognormal(9, 1, n), "b": rng.choice(list("pqrs"), n)})
    frame = frame.mask(rng.random(frame.shape) < 0.2)
    standard = (frame["a"] - frame["a"].mean()) / frame["a"].std(ddof=0)
    expected = np.column_stack([standard.fillna(0), frame["a"].isna(), pd.get_dummies(frame["b"])])
    features = bb.Features.from_frame(frame)
    np.testing.assert_allclose(features.encode(frame), expected, atol=1e-12)
    one_by_one = [features.encode(row) for row in frame.to_dict("records")]
    np.testing.assert_array_equal(one_by_one, features.encode(frame))


@pytest.mark.parametrize("form", [lambda rows: rows, pd.DataFrame, pl.DataFrame])
def test_columns_go_by_name_and_others_are_ignored(form):
    rows = [{"day": datetime.date(2024, 1, 1)} | dict(reversed(row.items())) for row in ROWS]
    np.testing.assert_allclose(FEATURES.encode(form(rows)), ENCODED, atol=1e-15)
    misspelt = [{name.replace("dev", "Dev"): cell for name, cell in row.items()} for row in ROWS]
    for given in (form(misspelt), misspelt[0]):
        with pytest.raises(ValueError, match=r"lacks 'device'.*'Device'"):
            FEATURES.encode(given)


def test_one_cell_serves_a_dict_of_columns_and_no_rows_are_no_rows():
    encoded = FEATURES.encode(ROWS[0] | {"age": np.array([20, 60])})
    np.testing.assert_allclose(encoded, [ENCODED[0], [ROOT_2, *ENCODED[0][1:]]])
    for nothing in ([], pd.DataFrame(ROWS)[:0], pl.DataFrame(ROWS)[:0]):
        assert FEATURES.encode(nothing).shape == (0, 6)
    with pytest.raises(ValueError, match="age has 2, spend has 3"):
        FEATURES.encode(ROWS[0] | {"age": [1, 2], "spend": [1, 2, 3]})


@pytest.mark.parametrize("cell", ["tablet", "", None, np.nan, pd.NA])
def test_an_unseen_or_missing_category_is_none_of_the_known_ones(cell):
    assert both_ways(one_column(["b", "a", None]), cell) == [0, 0]


def test_an_empty_cell_of_the_sample_is_a_category_that_a_missing_one_joins():
    features = one_column(pd.Categorical(["z2", "", "z10"], ["", "z2", "z10", "unused"]))
    assert features.names == ["x=", "x=z2", "x=z10", "x=unused"]
    assert both_ways(features, "") == both_ways(features, np.nan) == [1, 0, 0, 0]
    assert both_ways(features, " z\u200b2\xa0") == [0, 1, 0, 0]


class Plan(str, enum.Enum):  # noqa: UP042  # whose str() is not its value
    BASIC = "7"


@pytest.mark.parametrize("sample", [["3", "7"], pd.Categorical([3, 7]), pd.Categorical([3.0, 7.0])])
@pytest.mark.parametrize("cell", [7, 7.0, "7", np.int8(7), np.float32(7), Plan.BASIC])
def test_a_code_is_the_same_category_as_a_number_and_as_text(sample, cell):
    features = one_column(sample)
    assert features.names == ["x=3", "x=7"]
    assert both_ways(features, cell) == [0, 1]
    assert both_ways(features, 5) == [0, 0]


def test_text_that_spells_a_number_or_a_truth_value_is_found_by_it():
    assert both_ways(one_column(["01234", "09.50", "x"]), 1234) == [1, 0, 0]
    assert both_ways(one_column(["01234", "09.50", "x"]), 9.5) == [0, 1, 0]
    assert both_ways(one_column(["01", "1"]), 1) == [0, 1]
    assert both_ways(one_column(["FALSE", "TRUE", "unsure"]), True) == [0, 1, 0]


def test_a_number_is_not_taken_for_a_new_category_of_words():
    bands = pd.cut([20, 50], [0, 30, 60])
    features = one_column(bands)
    assert both_ways(features, bands[1]) == [0, 1]
    with pytest.raises(RowError, match=r"'x' in row 2 is the number 50, but must be text"):
        features.encode({"x": [np.nan, np.nan, 50]})


def test_flags_stay_zero_or_one_and_a_constant_gives_zero():
    for flags in ([True, False, False], [1, 0, 0]):
        assert both_ways(one_column(flags), True) == [1]
    assert both_ways(one_column(pd.array([True, False, None, False, False])), None) == [0.25, 1]
    assert both_ways(one_column([0.1] * 3), 0.1) == [0]
    assert both_ways(one_column([5000] * 3), 10_000) == [1]


def test_without_standardize_numbers_stay_as_they_are():
    features = one_column([10, None, 30], standardize=False)
    assert both_ways(features, decimal.Decimal("12.5")) == [12.5, 0]
    assert both_ways(features, None) == [20, 1]


@pytest.mark.parametrize(
    ("name", "cell", "message"),
    [
        ("age", None, "is missing"),
        ("age", np.nan, "is missing"),
        ("age", "31", "'31', and must be a number"),
        ("spend", np.inf, "inf, and must be a finite number"),
        ("spend", 10**400, "must be a finite number"),
        ("age", datetime.date(2024, 1, 1), "must be a number"),
        ("age", np.timedelta64(3, "D"), "must be a number"),
        ("device", datetime.date(2024, 1, 1), "must be text or a number"),
        ("device", {"kind": "phone"}, "must be text or a number"),
    ],
    ids=lambda x: repr(x)[:20],
)
def test_a_bad_cell_is_named_and_changes_nothing(name, cell, message):
    bandit, bad = linear(features=ROWS), ROWS[0] | {name: cell}
    for context, row in ((bad, 0), ([*ROWS, bad], 4)):
        with pytest.raises(RowError, match=f"'{name}' in row {row} .*{message}") as error:
            bandit.update(0, 1.0, context)
        assert error.value.row == row
    assert bandit.summary(ROWS[0])["n"].sum() == 0


def test_a_sample_with_a_gap_mends_a_missing_number():
    row = ROWS[0] | {"age": None}
    assert linear(features=[*ROWS, row]).choose(row) in (0, 1)


DAYS = pd.date_range("2024-01-01", periods=3)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (pd.DataFrame({"x": DAYS}), "'x' holds datetime64.*weekday"),
        (pd.DataFrame({"x": DAYS.tz_localize("UTC")}), "'x' holds .*weekday"),
        (pd.DataFrame({"x": DAYS - DAYS[0]}), "'x' holds timedelta64"),
        (pl.DataFrame({"x": [datetime.date(2024, 1, 1)]}), "'x' holds date"),
        (pl.DataFrame({"x": [[1, 2], [3]]}), "'x' holds ndarray"),
        ([{"x": 1}, {"x": "n/a"}], "'x' mixes numbers with text, such as 'n/a'"),
        ([{"x": None}, {"x": np.nan}], "'x' is empty"),
        ([{"x": 1}, {"x": -np.inf}], "'x' in row 1 is -inf"),
        ({"x": [f"user {i}" for i in range(5000)]}, "5,000 categories, and the limit is 200"),
        ({f"x{i}": [str(k) for k in range(200)] for i in range(21)}, "4,?095"),
        ({"a=b": [1, 2], "a": ["b", "c"]}, "different names"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "'x'"),
        (pd.DataFrame({"x": []}), "needs columns and rows"),
        ({"x": 1}, "needs columns and rows"),
        (["age", "spend"], "use n_features="),
        (np.ones((5, 2)), "use n_features="),
    ],
)
def test_a_bad_sample_is_refused(sample, message):
    with pytest.raises(ValueError, match=message):
        linear(features=sample)


def test_numbers_by_position_are_not_taken_for_raw_or_for_encoded_ones():
    bandit = linear(features={"age": [20, 60]})
    for context in ([40], np.array([[40]]), 40):
        with pytest.raises(ValueError, match=r"by name.*\['age'\]"):
            bandit.choose(context)
    with pytest.raises(ValueError, match="not both"):
        linear(features=ROWS, n_features=6)


def twins():
    """Return a bandit of raw rows and one of their numbers, after the same log; and that log."""
    rng, n = np.random.default_rng(0), 120
    log = pd.DataFrame(ROWS * (n // 4)).assign(arm=rng.integers(2, size=n))
    log["reward"] = log["age"] / 20 * log["arm"] + rng.normal(size=n)
    raw, plain = linear(features=FEATURES), linear(n_features=NAMES)
    raw.update(log["arm"], log["reward"], log)
    plain.update(log["arm"], log["reward"], FEATURES.encode(log))
    return raw, plain, log


@pytest.mark.parametrize(
    "call",
    [
        lambda b, one, many: b.choose(one),
        lambda b, one, many: b.choose(many),
        lambda b, one, many: b.decide(many).propensity,
        lambda b, one, many: b.rank(2, one),
        lambda b, one, many: b.probabilities(many),
        lambda b, one, many: b.update(0, 3.0, one) or b.summary(one),
        lambda b, one, many: b.summary(over=many, weight=[1, 2, 3, 4]),
        lambda b, one, many: b.draws(5, one),
        lambda b, one, many: b.should_stop(0.01, one),
        lambda b, one, many: b.check_prior(one).table,
        lambda b, one, many: b.to_arviz(one).posterior["value"],
        lambda b, one, many: bb.evaluate(b, [0, 1, 1, 1], [1, 2, 3, 4], [0.5] * 4, many),
    ],
)
def test_every_call_takes_raw_rows(call):
    raw, plain, _ = twins()
    numbers = FEATURES.encode(ROWS)
    found, expected = call(raw, ROWS[1], pl.DataFrame(ROWS)), call(plain, numbers[1], numbers)
    np.testing.assert_allclose(np.array(found, float), np.array(expected, float), 1e-7, 1e-10)


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # from pandas, inside ArviZ
def test_a_log_has_the_raw_columns():
    raw, plain, log = twins()
    for given in (log, pl.DataFrame(log.to_dict("list"), strict=False, nan_to_null=True)[:8]):
        context = raw.to_arviz(log=given).constant_data["context"]
        assert context["feature"].values.tolist() == NAMES
        np.testing.assert_allclose(context[:4], ENCODED, atol=1e-15)
    as_arguments = {"arm": log["arm"], "reward": log["reward"], "context": log}
    assert raw.diagnose(log=log) == raw.diagnose(log=as_arguments) == plain.diagnose()
    plt.close(raw.plot("values", ROWS[0], log=log))


def test_before_any_row_the_prior_is_seen_at_a_row_that_can_occur():
    assert linear(features=ROWS).check_prior().context.tolist() == [1, 1, 0, 1, 1, 0]


def test_the_schema_is_saved_and_copied(tmp_path):
    raw, _, _ = twins()
    raw.save(tmp_path / "b")
    for other in (bb.load(tmp_path / "b"), pickle.loads(pickle.dumps(raw)), copy.deepcopy(raw)):
        assert (other.features, other.n_features) == (FEATURES, 6)
        pd.testing.assert_frame_equal(other.summary(ROWS[2]), raw.summary(ROWS[2]))
        other.add_arm("new")
        assert other.choose(ROWS[0], among=["new"]) == "new"
    assert linear(n_features=NAMES).features is None


def test_only_bandits_with_one_encoding_merge():
    main, base = linear(features=ROWS), linear(features=pl.DataFrame(ROWS))
    for context in ({"features": [*ROWS, ROWS[0]]}, {"n_features": NAMES}):
        with pytest.raises(ValueError, match="other encodes its features otherwise"):
            main.merge(linear(**context), base=base)
    base = linear(features=main.features)
    worker = copy.deepcopy(base)
    worker.update(0, 1.0, ROWS)
    main.merge(worker, base=base)
    assert main.summary(ROWS[0])["mean"].tolist() == pytest.approx(worker.summary(ROWS[0])["mean"])


def test_compiled_code_takes_encoded_rows_and_a_simulation_refuses_raw_ones():
    ages = pd.DataFrame({"age": np.arange(20.0, 80)})
    bandit, old = linear(features=ages), 1 * (ages["age"] >= 50)
    with pytest.raises(ValueError, match=r"standardises 'age'.*features\.encode"):
        bb.simulate(bb.envs.Classification(ages, old), {"b": bandit}, steps=20, runs=8)
    bandit.update([0] * 60 + [1] * 60, [*(1 - old), *old], pd.concat([ages, ages]))
    env = bb.envs.Classification(bandit.features.encode(ages), old)
    assert bb.simulate(env, {"b": bandit}, steps=20, runs=8, seed=0).data.optimal.mean() > 0.8
    agent, key = bandit.agent(), jax.random.key(0)
    rows = [bandit.features.encode({"age": age}) for age in (25, 75)]
    assert [agent.choose(agent.init(key), key, row) for row in rows] == [0, 1]


def test_a_saved_analysis_takes_the_raw_rows_of_its_log(tmp_path):
    rng, n = np.random.default_rng(0), 400
    log = pd.DataFrame({"arm": rng.choice(["a", "b"], n), "age": rng.integers(18, 80, n)})
    log["city"] = rng.choice(["Sa\u0303o\xa0Paulo", "Oslo", ""], n)
    log["shop"], log["member"] = rng.choice(["01", "02"], n), rng.random(n) < 0.5
    mean = log["age"] / 10 + log["city"].str.len() + 3 * (log["shop"] == "02") + log["member"]
    log.assign(y=mean + rng.normal(size=n)).to_csv(tmp_path / "log.csv", index=False)
    options = [
        "--arm",
        "arm",
        "--reward",
        "y",
        "--context",
        "age",
        "city",
        "member",
        "--categorical",
        "shop",
        "--json",
    ]
    main(["analyze", str(tmp_path / "log.csv"), *options, "--save", str(tmp_path / "b")])
    bandit, rows = bb.load(tmp_path / "b"), pd.read_csv(tmp_path / "log.csv")
    for i, row in enumerate(rows[:12].to_dict("records")):
        table = bandit.summary(row)
        assert (abs(table["mean"] - mean[i]) < 4 * table["sd"]).all()
        assert (table["sd"] < 0.3).all()  # a category that was taken for a new one is far wider


def test_an_analysis_that_format_1_saved_gives_the_same_answers(tmp_path):
    path = Path(__file__).parents[1] / "saved" / "analysis-format-1.bandit"
    expected = json.loads(path.with_suffix(".json").read_text("utf-8"))
    bb.load(path).save(tmp_path / "again")
    for bandit in (bb.load(path), bb.load(tmp_path / "again")):
        for moment in ("saved", "updated"):
            for context in (expected["context"], list(expected["context"].values())):
                table = bandit.summary(context)[list(expected[moment])]
                np.testing.assert_allclose(table, pd.DataFrame(expected[moment]), 1e-9)
            bandit.update("b", 14.0, expected["context"])
        with pytest.raises(ValueError):
            bandit.choose({"age": 40, "device": "phone"})


def test_a_whole_log_is_no_sample_of_the_context():
    log = pd.DataFrame({"age": [20, 60], "arm": [0, 1], "reward": [0.5, 2.0]})
    with pytest.raises(ValueError, match=r"'arm' is not known .* only the columns of the context"):
        linear(features=log)
    assert linear(features=log[["age"]]).features.names == ["age"]


def test_rounding_is_no_spread():
    assert one_column([0.3, 0.1 + 0.2]).encode({"x": 0.6}) == pytest.approx([1])
    assert one_column([1.7e12, 1.7e12 + 2]).encode({"x": 1.7e12}) == pytest.approx([-1])


@pytest.mark.parametrize(
    "call",
    [
        lambda b, rows, x: b.update(0, x, rows),
        lambda b, rows, x: b.update(0, 1.0, {"age": rows["age"], "spend": x}),
        lambda b, rows, x: b.diagnose(log={"arm": 0, "reward": x, "context": rows}),
        lambda b, rows, x: b.summary(over=rows, weight=x),
        lambda b, rows, x: b.choose(rows, among=x.map(lambda _: [0])),
        lambda b, rows, x: bb.evaluate(b, [0, 1, 0], x, [0.5] * 3, rows, estimators="ips"),
    ],
)
def test_rows_in_different_orders_are_refused(call):
    rows = pd.DataFrame({"age": [20, 40, 60], "spend": [3.0, 1.0, 2.0]})
    bandit, shuffled = linear(features=rows), rows["spend"].sort_values()
    with pytest.raises(ValueError, match="different orders"):
        call(bandit, rows, shuffled)
    for mended in shuffled.reindex(rows.index), shuffled.reset_index(drop=True):
        call(bandit, rows, mended)
    call(bandit, rows, shuffled.set_axis([7, 8, 9]))


def test_a_setting_that_is_a_series_is_matched_by_name(tmp_path):
    scale, names = pd.Series({"income": 1e-4, "age": 0.02}), ["age", "income"]
    prior = {"mean": 0, "scale": 1, "weight_scale": scale}
    arms = {"shared": {}, "own": {"weight_scale": scale}}
    bandit = bb.Bandit(arms, bb.models.linear, prior=prior, n_features=names)
    bandit.add_arm("added", weight_scale=scale)
    bandit.save(tmp_path / "file")
    for each in bandit, bb.load(tmp_path / "file"):
        sd = each.summary([50, 30_000])["sd"]
        assert sd.tolist() == pytest.approx([(10 + 1**2 + 3**2) ** 0.5] * 3)
