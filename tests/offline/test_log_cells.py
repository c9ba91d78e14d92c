"""Labels and numbers as people write them."""

import json

import numpy as np
import polars as pl
import pytest

from bayesbandit.offline.logs import read_log


def column(*cells):
    return "arm,reward\n" + "".join(f'a,"{cell}"\n' for cell in cells)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$667.20", "$1,200.50", "-$3", "$-4", "0"], [667.2, 1200.5, -3, -4, 0]),
        ([" $ (5.25)", "($2.00)", " $ -   ", "$0.00"], [-5.25, -2, 0, 0]),
        (["667,20 €", "1.200,50\u00a0€", "−3 €"], [667.2, 1200.5, -3]),
        (["0", "R$ 1.234,50", "R$ 2"], [0, 1234.5, 2]),
        (["12.50 USD", "USD 7"], [12.5, 7]),
        (["₹12,34,567.50", "₹8"], [1234567.5, 8]),
        (["3.1%", "100%", "-0.07 %", "0"], [0.031, 1, -0.0007, 0]),
        (["3,1 %", "12 %"], [0.031, 0.12]),
        (["(5)", "1'234.5", "\u200e7"], [-5, 1234.5, 7]),
    ],
)
def test_numbers_in_one_unit(read, cells, numbers):
    log = read(column(*cells))
    assert list(log.reward) == numbers
    assert any("5% is read as 0.05" in note for note in log.notes) == ("%" in cells[0])


@pytest.mark.parametrize(
    "cells",
    [
        ("$1", "€1"),
        ("$1", "CA$1"),
        ("CA$1", "$1"),
        ("$1", "1"),
        ("3%", "0.03"),
        ("3%", "-%"),
        ("1", "3%"),
        ("$1", "$"),
        ("$1", "1$2"),
        ("$1", "yes"),
        ("1", "2024_01"),
        ("1", "2)"),
        ("1", "-(2)"),
        ("1", "-"),
        ("1", "1 2"),
        ("1", "5k"),
    ],
)
def test_another_unit_or_no_number_is_refused(read, cells):
    with pytest.raises(ValueError, match=r"Line 3, column 'reward': .* is not a finite number"):
        read(column(*cells))


def test_random_amounts_in_each_convention(read):
    rng = np.random.default_rng(2)
    for _ in range(15):
        amounts = (rng.normal(size=8) * 10.0 ** rng.integers(7, size=8)).round(2)
        marks = str.maketrans(",.", rng.choice([",.", ".,", " ,", "\u202f,", "'."]))
        form = rng.choice(["{}", "£{}", "{} kr", "CHF {}", "{}€"])
        cells = [form.format(f"{x:,.2f}".translate(marks)) for x in amounts]
        assert list(read(column(*cells)).reward) == list(amounts)


def test_a_late_cell_settles_the_decimal_mark(read):
    text = "arm;reward\n" + "a;1.234\n" * 3000
    assert set(read(text + "a;0,5\n").reward) == {1234, 0.5}
    assert set(read(text + "a;0.5\n").reward) == {1.234, 0.5}
    with pytest.raises(ValueError, match="Line 3002, column 'reward': 'x'"):
        read(text + "a;x\n")


def test_a_stored_number_has_no_decimal_mark(read, tmp_path):
    rows = [{"arm": "a", "reward": reward} for reward in (1.234, "1,5")]
    assert list(read(json.dumps(rows), "log.json").reward) == [1.234, 1.5]
    pl.DataFrame(rows[:1]).write_parquet(tmp_path / "log.parquet")
    assert list(read_log(tmp_path / "log.parquet", "arm", "reward", decimal=",").reward) == [1.234]


def test_codes_are_categories_and_amounts_are_numbers(read):
    text = "arm,reward,month,item,price\na,1,2024_01,SKU 12,$5\nb,0,2024_02,SKU 13,$7.50\n"
    assert read(text, context=["month", "item", "price"]).context.to_dict("list") == {
        "month": ["2024_01", "2024_02"],
        "item": ["SKU 12", "SKU 13"],
        "price": [5, 7.5],
    }


def test_nan_is_an_empty_cell_in_every_format(read, tmp_path):
    frame = pl.DataFrame({"arm": [1.0, float("nan")], "reward": [1, 0], "page": ["a", "b"]})
    frame.write_parquet(tmp_path / "log.parquet")
    for name, data in {
        "log.parquet": (tmp_path / "log.parquet").read_bytes(),
        "log.json": json.dumps(frame.to_dicts()),
        "log.csv": frame.write_csv(),
    }.items():
        with pytest.raises(ValueError, match=r"(Record 2|Line 3), column 'arm': .* names no arm"):
            read(data, name)
        assert list(read(data, name, arm="page", categorical=["arm"]).context.arm) == ["1.0", ""]


def test_labels_that_differ_invisibly_are_one(read):
    labels = [
        "new café",
        "new\u00a0café",
        "new\u202fcafe\u0301",
        "\ufeffnew café\u200b ",
        "new ca\u200dfé\0",
        "new caf\u00ade\u200b\u0301",
    ]
    log = read("arm,reward,x\n" + "".join(f"{x},1,{x}\n" for x in labels), context=["x"])
    assert list(log.arm.categories) == list(log.context.x.cat.categories) == ["new café"]


def test_labels_that_differ_visibly_stay_apart(read):
    labels = ["👩\u200d🔬", "👩🔬", "می\u200cرود", "میرود", "m²", "m2", "Nan"]
    assert list(read("arm,reward\n" + "".join(f"{x},1\n" for x in labels)).arm) == labels


@pytest.mark.parametrize("pair", [("1", "1.0"), ("New  York", "New York"), ("Oslo", "oslo")])
def test_categories_that_look_alike_are_noted(read, pair):
    log = read("arm,reward,x\n" + "".join(f"a,1,{x}\n" for x in pair), categorical=["x"])
    assert log.notes == (
        "{!r} and {!r} look alike, and are counted as two categories of 'x'.".format(*pair),
    )
