import csv
import gzip
import io
import json

import duckdb
import numpy as np
import pandas as pd
import pytest

from bayesbandit.cli import main
from bayesbandit.offline.logs import read_log

ARMS, REWARDS = ["red", "blue", "red"], [1.5, 0.0, 1234.25]


@pytest.mark.parametrize(
    "text",
    [
        "arm,reward\nred,1.5\nblue,0\nred,1234.25\n",
        "arm\treward\r\nred\t1.5\nblue\t0\r\nred\t1234.25",
        "sep=;\narm;reward\nred;1,5\nblue;0\nred;1.234,25\n",
        "arm;reward\nred;1,5\nblue;0\nred;1\u00a0234,25\n",
        '\ufeff"arm","reward"\n"red","1.5"\n"blue","no"\n"red","1,234.25"\n',
        "Results, by arm\n\n Arm ,RE_WARD \nred , 1.5\n  \n,\n\nblue,0e0\nred,1234.25\n,\n",
        'reward,note,arm,\n1.5,"two\nlines",red,\n0,,blue,\n1234.25,5" wide,red,\n',
    ],
)
def test_spellings_of_one_table(read, text):
    log = read(text)
    assert (list(log.arm), list(log.reward)) == (ARMS, REWARDS)


def test_random_tables_survive_every_dialect(read):
    rng = np.random.default_rng(0)
    labels = ["1", "01", "NA", "#1", "it's", "'x'", "a,b", "a;b", 'say "hi"', "a|b", "null", "1.0"]
    for _ in range(40):
        delimiter, rows, width = rng.choice(list(",;\t|")), rng.integers(1, 30), rng.integers(1, 5)
        arms, numbers = rng.choice(labels, rows), rng.normal(size=(rows, width)).round(2)
        mark = rng.choice([".", ","])
        text = io.StringIO()
        writer = csv.writer(text, delimiter=delimiter, lineterminator=rng.choice(["\n", "\r\n"]))
        writer.writerows([["Export of 1, 2 and 3 May"], []][: rng.integers(3)])
        writer.writerow(["arm", "reward", *"xyz"[: width - 1]])
        for arm, row in zip(arms, numbers, strict=True):
            writer.writerow([arm, *(str(x).replace(".", mark) for x in row)])
        log = read(text.getvalue())
        assert (list(log.arm), list(log.reward)) == (list(arms), list(numbers[:, 0]))


def test_other_formats(read, tmp_path):
    lines = [json.dumps({"Arm": a, "reward": r}) for a, r in zip(ARMS, REWARDS, strict=True)]
    frame = pd.DataFrame({"arm": ARMS, "reward": REWARDS})
    duckdb.from_df(frame).write_parquet(str(tmp_path / "log.parquet"))
    for log in (
        read("\n".join(lines), "log.jsonl"),
        read(gzip.compress(frame.to_csv(index=False).encode()), "log.csv.gz"),
        read(frame.to_csv(index=False).encode("utf-16"), encoding="utf-16"),
        read_log(tmp_path / "log.parquet", "arm", "reward"),
    ):
        assert (list(log.arm), list(log.reward)) == (ARMS, REWARDS)


def test_labels_stay_text(read):
    log = read("arm,reward\n10,TRUE\n1,yes\n01,No\nNA,false\n2,1\n")
    assert list(log.arm.categories) == ["1", "2", "01", "10", "NA"]
    assert list(log.reward) == [1, 1, 0, 0, 1]
    rows = [{"arm": arm, "reward": True} for arm in ("2024-1-1", "2024-01-01", 1, 1.5)]
    log = read("\n".join(map(json.dumps, rows)), "log.jsonl")
    assert list(log.arm) == ["2024-1-1", "2024-01-01", "1", "1.5"]


def test_what_the_reader_did_is_noted(read):
    log = read("Title\narm,reward\nRed,1\nred,0\ncaf\u00e9,1\ncafe\u0301,1\n")
    assert list(log.arm.categories) == ["Red", "caf\u00e9", "red"]
    assert log.notes == (
        "Skipped 1 row above the header.",
        "'Red' and 'red' look alike, and are counted as two arms.",
    )


def test_totals_among_the_rows_are_noted(read):
    log = read("arm,reward\na,1\nb,2\nTotal,3\na,2\nb,2\nTotal,4\n")
    assert log.notes == ("'Total' is counted as an arm. If its rows are totals, remove them.",)


@pytest.mark.parametrize("name", ["log[1].csv", "log*.csv", "log?.csv", "o'k\".csv", "arm=x/a.csv"])
def test_a_file_name_means_that_file(read, name):
    read("arm,reward\nother,0\n", "log1.csv")
    assert list(read("arm,reward\nmine,1\n", name).arm) == ["mine"]


def test_a_column_name_is_only_a_name(read):
    name = 'it\'s "the" arm; --'
    assert list(read(json.dumps({name: "a", "reward": 1}), "log.jsonl", arm=name).arm) == ["a"]


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_an_ambiguous_number_is_settled_by_an_option(read, cell, point, comma):
    text = f"arm;reward\na;7\nb;{cell}\n"
    with pytest.raises(ValueError, match=rf"Line 3, column 'reward': '{cell}' could be.*--decimal"):
        read(text)
    assert [read(text, decimal=mark).reward[1] for mark in ".,"] == [point, comma]


def test_context_columns(read):
    text = "arm,reward,age,city,slot\na,1,30,Oslo,1\nb,0,41.5,,2\na,0,28,7,1\nb,1,9,Rome,1\n"
    frame = read(text, context=["age", "city"], categorical=["slot"]).context
    assert frame.to_dict("list") == {
        "age": [30, 41.5, 28, 9],
        "city": ["Oslo", "", "7", "Rome"],
        "slot": ["1", "2", "1", "1"],
    }
    with pytest.raises(ValueError, match=r"Line 4, column 'age': 'n/a'.*--categorical"):
        read(text.replace("28", "n/a"), context=["age"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("arm,reward\n", "no rows"),
        ("arm,click\na,1\n", "no column 'reward'. The columns are 'arm', 'click'"),
        ("arm,reward,reward\na,1,0\n", "column 2.*column 3"),
        ("arm,reward\na,1\nb,oops\n", "Line 3, column 'reward': 'oops'"),
        ("arm,reward\na,1\nb,NaN\n", "Line 3, column 'reward': 'NaN'"),
        ("arm,reward\na,1\nb,1e999\n", "Line 3, column 'reward': '1e999'"),
        ("arm,reward\na,1\nb,-1e200\n", "Line 3, column 'reward': '-1e200' is beyond"),
        ("arm,reward\na,1\nb\nc,1\n", "Line 3, column 'reward': an empty cell"),
        ("arm,reward\na,1\n,1\n", "Line 3, column 'arm': an empty cell"),
        ("arm;reward\na;1,5\nb;2,5\nc;2.5\n", "Line 4, column 'reward': '2.5'"),
        ("arm,reward\na,1\nb,1,5\n", "Line 3 has a cell beyond"),
        ("arm,reward\na,1\nb,2\nTotal,3\n", "Line 4.*totals"),
        ("arm,reward\na,1\na,2\na Total,3\nb,2\nb,2\nb Total,4\n", "Line 4.*totals"),
        ("arm,reward\nGesamt,3\na,1\nb,2\n", "Line 2.*totals"),
        ("arm,reward\na,1\nb,1,,,,5\nc,1\n", "Line 3 has a cell beyond"),
        ("arm,reward,\na,1,\nb,1,5\n", "Line 3 has a cell beyond"),
        ('Title\n\narm,reward\n"a\n\nb",1\n\n"c"d,1\n', "Line 8 has a quote"),
        ('arm,reward\na,"1', "Line 2 has a quote"),
        ('arm,reward,note\na,1,"open\nb,0,\nc,1,\n', "quote"),
        ('arm,reward,note\na,1,"open\nb,0,\nc,1,"shut"\nd,1,\n', "quote"),
        ('arm,reward\n"Best" ever,1\n', "Line 2 has a quote"),
        ("arm,reward\ncaf\u00e9,1\n".encode("latin-1"), "--encoding"),
    ],
)
def test_a_fault_is_named_in_one_line(read, text, message):
    with pytest.raises(ValueError, match=message) as error:
        read(text)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("tail", "message"),
    [("b,1,,5\n", "Line 30002 has"), ('b,1,"x\nc,1,\n', "Line 30002 has a quote")],
)
def test_a_fault_far_down_the_file(read, tail, message):
    with pytest.raises(ValueError, match=message):
        read("arm,reward,note\n" + "a,1,\n" * 30_000 + tail)


def test_bad_trials_and_missing_files(read, tmp_path):
    with pytest.raises(ValueError, match="Line 3, column 'n': '0'"):
        read("arm,reward,n\na,0,0\nb,1,0\n", trials="n")
    with pytest.raises(ValueError, match="not a file"):
        read_log(tmp_path / "absent.csv", "arm", "reward")


def test_means_come_with_their_sd(read):
    log = read("arm,reward,n,s\na,2.5,10,0.5\nb,3,12,0.75\n", trials="n", sd="s")
    assert (list(log.reward), list(log.trials), list(log.sd)) == ([2.5, 3], [10, 12], [0.5, 0.75])
    with pytest.raises(ValueError, match="--sd needs --trials"):
        read("arm,reward,s\na,2.5,0.5\n", sd="s")


def test_each_row_is_named_by_the_line_where_it_starts(read):
    rng = np.random.default_rng(1)
    for _ in range(20):
        text, lines, arms = "Title\n" * rng.integers(3) + "note,arm,reward\n", [], []
        for _ in range(rng.integers(1, 12)):
            text += rng.choice(["", "", "\n", "\n\n", ",,\n", "  \n"])
            lines.append(f"line {len(text.splitlines()) + 1}")
            note, arm = rng.choice(["a", "a\nb", "a,\n\nb"], 2)
            text += f'"{note}","{arm}",1\n'
            arms.append(arm)
        log = read(text.replace("\n", rng.choice(["\n", "\r\n", "\r"])))
        assert (list(log.arm), [*map(log.name_row, range(len(arms)))]) == (arms, lines)


def test_rows_with_no_trials_are_left_out(read):
    text = "arm,reward,n,s,age,city\na,5,9,1,30,Oslo\na,0,0,0,,Rome\n"
    text += "c,#DIV/0!,0,,,\nb,2,1,NaN,7,Lima\n"
    log = read(text, trials="n", sd="s", context=["age", "city"])
    assert (list(log.arm.categories), list(log.reward)) == (["a", "b"], [5, 2])
    assert (list(log.trials), list(log.sd), list(log.context.age)) == ([9, 1], [1, 0], [30, 7])
    assert list(log.context.city.cat.categories) == ["Lima", "Oslo"]
    assert log.notes == ("Skipped 2 rows with 0 trials, and all of 'c'.",)
    assert log.name_row(1) == "line 5"
    with pytest.raises(ValueError, match="'n' is 0 in every row"):
        read("arm,reward,n\na,0,0\n", trials="n")
    with pytest.raises(ValueError, match="Line 2, column 's': an empty cell"):
        read("arm,reward,n,s\na,5,2,\n", trials="n", sd="s")


@pytest.fixture
def several(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def several(*texts, **options):
        names = [f"{i}.{'json' if text[0] == '{' else 'csv'}" for i, text in enumerate(texts)]
        for name, text in zip(names, texts, strict=True):
            (tmp_path / name).write_text(text, "utf-8")
        return read_log(names, "arm", "reward", **options)

    return several


def test_several_files_are_one_log_and_each_keeps_its_dialect(several):
    log = several(
        "arm,reward,city\n10,1.234,7\n",
        "arm,reward,city\n",
        "May\nCity;Reward;Arm\nOslo;1,5;2\nRome;1.234;10\n",
        '{"arm": 2, "reward": 4, "city": "Oslo"}',
        context=["city"],
    )
    assert (list(log.arm), list(log.arm.categories)) == (["10", "2", "10", "2"], ["2", "10"])
    assert list(log.reward) == [1.234, 1.5, 1234, 4]
    assert list(log.context.city) == ["7", "Oslo", "Rome", "Oslo"]
    places = ["line 2 of '0.csv'", "line 3 of '2.csv'", "line 4 of '2.csv'", "record 1 of '3.json'"]
    assert [*map(log.name_row, range(4))] == places


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("arm,reward\nb,$1\nb,x\n", "Line 3 of '1.csv', column 'reward': 'x'"),
        ("arm,reward\nb,$1\n,$1\n", "Line 3 of '1.csv', column 'arm'"),
        ("arm,click\nb,1\n", "'1.csv'. There is no column 'reward'"),
        ("arm,reward\nb,1 €\n", r"\$ in the rows of '0.csv' and € in the rows of '1.csv'"),
    ],
)
def test_a_fault_names_its_file(several, second, message):
    with pytest.raises(ValueError, match=message):
        several("arm,reward\na,$1\n", second)


def test_a_copy_does_not_count_twice(tmp_path):
    paths = [tmp_path / name for name in ("log.csv", "next.csv", "log (1).csv")]
    for path, reward in zip(paths, (1, 2, 1), strict=True):
        path.write_text(f"arm,reward\na,{reward}\n")
    with pytest.raises(ValueError, match=r"log \(1\).csv' is a copy of .*log.csv"):
        read_log(paths, "arm", "reward")
    assert list(read_log(paths[:2], "arm", "reward").reward) == [1, 2]


def test_trials_with_points_between_thousands_are_not_taken_for_fractions(read):
    text = "arm,reward,n\na,310,12.340\nb,45,980\n"
    with pytest.raises(ValueError, match=r"Line 2.*--decimal comma"):
        read(text, trials="n")
    assert list(read(text, trials="n", decimal=",").trials) == [12340, 980]
    assert list(read(text + "a,1,0.5\n", trials="n").trials) == [12.34, 980, 0.5]


def test_a_file_does_not_count_twice(several, tmp_path):
    several("arm,reward\na,1\n")
    with pytest.raises(ValueError, match="given twice"):
        read_log(["0.csv", tmp_path / "0.csv"], "arm", "reward")


def test_the_command_takes_several_files_and_overwrites_none(several, tmp_path, capsys):
    several("arm,reward,n\na,30,100\nb,0,0\n", "arm,reward,n\nb,5,100\na,1,10\n")
    command = ["analyze", "0.csv", "1.csv", "--arm", "arm", "--reward", "reward", "--trials", "n"]
    assert main([*command, "--json", "--model", "beta_bernoulli"]) == 0
    arms = json.loads(capsys.readouterr().out)["arms"]
    assert (arms["a"]["n"], arms["b"]["n"]) == (110, 100)
    assert main([*command, "--save", "1.csv"]) == 1
    assert "overwrite the log" in capsys.readouterr().err
