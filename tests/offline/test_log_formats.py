"""Compression, encodings, Parquet, JSON and workbooks."""

import bz2
import gzip
import io
import json
import lzma
import tempfile

import polars as pl
import pytest
import xlsxwriter
from xopen import xopen

from bayesbandit.cli import main

TEXT = "arm,reward\n" + "".join(f"a{i % 7},{i}\n" for i in range(3000))


@pytest.mark.parametrize("name", ["log.parquet", "log.jsonl"])
def test_columns_that_differ_in_case_are_told_apart(read, name):
    frame = pl.DataFrame({"tags": [{"r": [9], "arm": "z"}], "arm": "a", "R": 1, "r": 2, "r_1": 3})
    data = io.BytesIO()
    (frame.write_parquet if name == "log.parquet" else frame.write_ndjson)(data)
    for wanted, value in {"R": 1, "r": 2, "r_1": 3}.items():
        assert list(read(data.getvalue(), name, reward=wanted).reward) == [value]
    log = read(data.getvalue(), name, reward="r", context=["R"])
    assert (list(log.arm), list(log.reward), list(log.context["R"])) == (["a"], [2], [1])
    with pytest.raises(ValueError, match=r"could be 'R'.* and 'r'"):
        read(data.getvalue(), name, reward="r ")


def test_parquet_columns_of_every_type(read):
    frame = pl.DataFrame({"arm": ["a", "b"], "reward": [True, False], "x": [1, 2], "y": [[1], [2]]})
    frame = frame.with_columns(
        pl.col("arm").cast(pl.Categorical),
        price=pl.col("x").cast(pl.Decimal(9, 2)),
        day=pl.col("x").cast(pl.Date),
        empty=None,
    )
    frame.write_parquet(data := io.BytesIO())
    log = read(data.getvalue(), "log.pq", context=["price", "day", "y", "empty"], categorical=["x"])
    assert (list(log.arm), list(log.reward)) == (["a", "b"], [1, 0])
    assert log.context.to_dict("list") == {
        "price": [1, 2],
        "day": ["1970-01-02", "1970-01-03"],
        "y": ["[1]", "[2]"],
        "empty": ["", ""],
        "x": ["1", "2"],
    }


@pytest.mark.parametrize("escaped", [True, False])
def test_json_text_is_read_as_written(read, escaped):
    labels = ["x", "null", "café 🎰", 'say "hi"', "a\\b", "a\nb"]
    records = [{"arm": label, "reward": "1"} for label in labels]
    assert list(read(json.dumps(records, ensure_ascii=escaped), "log.json").arm) == labels


def test_a_json_key_is_not_a_path(read):
    record = {"a": {"b": "inner"}, "a/b": "slash", "a.b": "dot", "~1": "tilde", "*": "star"}
    for key in ("a/b", "a.b", "~1", "*"):
        log = read(json.dumps(record | {"reward": 1}), "log.json", arm=key)
        assert list(log.arm) == [record[key]]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_compressed_file_is_read_whole_or_not_at_all(read, tmp_path, kind, suffix):
    name = f"log.{kind}.{suffix}"
    with xopen(tmp_path / name, "w", threads=0) as file:
        file.write(TEXT if kind == "csv" else pl.read_csv(TEXT.encode()).write_ndjson())
    whole = (tmp_path / name).read_bytes()
    assert list(read(whole, name).reward) == list(range(3000))
    for size in (len(whole) // 2, len(whole) - 1):
        with pytest.raises(ValueError, match="cut short or damaged"):
            read(whole[:size], name)


@pytest.mark.parametrize(
    ("module", "suffix", "checksum"), [(gzip, "gz", -8), (bz2, "bz2", 10), (lzma, "xz", -12)]
)
def test_a_wrong_checksum_is_refused(read, module, suffix, checksum):
    data = bytearray(module.compress(TEXT.encode()))
    data[checksum] ^= 1
    with pytest.raises(ValueError, match="cut short or damaged"):
        read(bytes(data), f"log.csv.{suffix}")


def test_gzip_files_that_were_joined_are_read_to_the_end(read):
    data = gzip.compress(b"arm,reward\na,1\n") + gzip.compress(b"b,2\n")
    assert list(read(data, "log.csv.gz").reward) == [1, 2]


@pytest.mark.parametrize(
    ("label", "written", "given"),
    [
        ("Jo’s 5 €", "cp1252", "cp1252"),
        ("\ufeffJo’s", "utf-16-be", "utf-16"),
        ("Jo’s", "utf-16-be", "utf-16-be"),
        ("\ufeffJo’s", "utf-16-le", "utf-16-le"),
        ("表示", "shift_jis", "shift_jis"),
    ],
)
def test_an_encoding_is_asked_for_and_then_read(read, label, written, given):
    mark, label = "\ufeff" * label.startswith("\ufeff"), label.removeprefix("\ufeff")
    record = json.dumps({"arm": label, "reward": 1}, ensure_ascii=False)
    for name, text in {"log.csv": f"arm;reward\r\n{label};1\r\n", "log.json": record}.items():
        data = (mark + text).encode(written)
        if mark or given != "utf-16-be":
            with pytest.raises(ValueError, match=r"is not utf-8 text. Give --encoding"):
                read(data, name)
        assert list(read(data, name, encoding=given).arm) == [label]


@pytest.mark.parametrize("encoding", ["excel", "hex"])
def test_an_unknown_encoding_is_named(read, encoding):
    with pytest.raises(ValueError, match=f"no text encoding '{encoding}'"):
        read(TEXT, encoding=encoding)


def test_no_copy_of_a_log_is_left_behind(read, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch [1]"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    read(TEXT)
    with pytest.raises(ValueError, match="not utf-8"):
        read(TEXT.encode() * 100 + b"\xff")
    assert list(scratch.iterdir()) == []


def workbook(merged=(), **sheets):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for cells in merged:
                sheet.merge_range(cells, "")
            for i, row in enumerate(rows):
                sheet.write_row(i, 1, row)
    return data.getvalue()


def test_a_workbook_is_read_as_it_shows(read):
    rows = [[], ["Results"], ["Arm", "Reward"], [1, 1.234], [], ["01", "1,5"], ["1", True]]
    log = read(workbook(About=[["An export of", "arm"]], Data=rows), "log.xlsx")
    assert (list(log.arm), list(log.reward)) == (["1", "01", "1"], [1.234, 1.5, 1])
    assert [*map(log.name_row, range(3))] == ["row 4", "row 6", "row 7"]
    assert log.notes == ("Skipped 1 row above the header.",)


def test_merged_text_is_repeated_and_a_merged_number_is_not(read):
    rows = [["arm", "reward", "city"], ["a", 1, "Oslo"], ["b", 2], ["a", 3, "Rome"]]
    log = read(workbook(["D2:D3"], Data=rows), "log.xlsx", context=["city"])
    assert list(log.context.city) == ["Oslo", "Oslo", "Rome"]
    rows[2] = ["b"]
    with pytest.raises(ValueError, match="Row 3, column 'reward': an empty cell"):
        read(workbook(["C2:C3"], Data=rows), "log.xlsx")


def test_one_of_two_sheets_is_chosen_by_name(tmp_path, capsys):
    sheets = {name: [["arm", "reward"], [name, 1], ["old", 0]] for name in ("May", "June")}
    (tmp_path / "log.xlsx").write_bytes(workbook(**sheets))
    command = ["analyze", str(tmp_path / "log.xlsx"), "--arm", "arm", "--reward", "reward"]
    assert main(command) == main([*command, "--sheet", "July"]) == 1
    first, second = capsys.readouterr().err.splitlines()
    assert "'May' and 'June' both have the columns. Give --sheet" in first
    assert "no sheet 'July'" in second
    assert main([*command, "--sheet", "June", "--json"]) == 0
    assert set(json.loads(capsys.readouterr().out)["arms"]) == {"June", "old"}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("log.xlsx", TEXT, "Cannot read"),
        ("log.xlsx", workbook(Data=[["arm", "reward"]])[:-40], "Cannot read"),
        ("log.xlsx", workbook(Data=[]), "empty"),
        ("log.xlsx", workbook(Data=[["arm", "reward"]]), "no rows"),
        ("log.xlsx", workbook(Data=[["arm", "reward"], ["a", "1.234"]]), "Row 2.*--decimal"),
        ("log.parquet", TEXT, "Cannot read"),
        ("log.zip", TEXT, "Unpack it"),
        ("log.csv.gz", gzip.compress(b""), "empty"),
        ("log.json", "[1, 2]", "no records"),
        ("log.jsonl", '{"arm": "a", "reward": 1}\n{"arm": "b", "rew', "Line 2 is not JSON"),
        ("log.jsonl", '# May\n{"arm": "a", "reward": 1}', "Line 1 is not JSON"),
        ("log.json", '[\n{"arm": "a",\n"reward": 1,5}]', "Line 3 is not JSON, from character 13"),
        ("log.jsonl", '{"arm": "a", "reward": 1}\n{"arm": "b"}', "Record 2.*an empty cell"),
        ("log.jsonl", '{"arm": "a", "reward": 1, "reward": 2}', "could be"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_bad_file_is_refused_in_one_line(read, name, data, message):
    with pytest.raises(ValueError, match=message) as error:
        read(data, name)
    assert "\n" not in str(error.value)
