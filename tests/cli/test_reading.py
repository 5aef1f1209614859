import gzip
import warnings

import numpy as np
import pandas as pd
import pytest

import bayeshmm as bh
from bayeshmm.cli.options import ReadOptions
from bayeshmm.cli.tables.dataset import read_columns, read_dataset
from bayeshmm.cli.tables.roles import Role, roles_of
from bayeshmm.cli.writing import deliver

CLEAN = "date,site_id,level\n2024-01-12,007,1234.5\n2024-01-13,007,\n2024-01-13,7,-0.125\n"
MODEL = bh.HMM(2, {"level": bh.Normal()}, sequence="site_id", time="date")
NUMBERS, LABELS = Role("numbers", is_output=True), Role("labels", is_output=True)
TIMES, IDS, COVARIATE = Role("times"), Role("ids"), Role("covariate")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(action="error", category=UserWarning):
        yield


def saved(content, name="data.csv"):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def column(content, role=NUMBERS, **options):
    values = read_columns(saved(content), {"x": role}, {"x"}, ReadOptions(**options)).frame["x"]
    return [None if pd.isna(value) else value for value in values]


def cells(*values):
    return "n,x\n" + "".join(f'{row},"{value}"\n' for row, value in enumerate(values))


def assert_is_clean(path, **options):
    frame = read_dataset(path, MODEL, ReadOptions(**options)).frame
    assert frame["site_id"].tolist() == ["007", "007", "7"]
    assert [time.strftime("%F %R") for time in frame["date"]] == [f"2024-01-{day} 00:00" for day in (12, 13, 13)]
    np.testing.assert_array_equal(frame["level"], [1234.5, np.nan, -0.125])


def dated(first, second):
    return CLEAN.replace("2024-01-12", first).replace("2024-01-13", second)


SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Water level, by site\nlevel\n\n" + CLEAN,
    "padded title": "Water level,,\n,,\n" + CLEAN,
    "metadata": "Station,Oslo\nYear,2024\n\n" + CLEAN,
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "names": CLEAN.replace("date,site_id,level", " Date ,Site ID,LEVEL"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "NA": CLEAN.replace("007,\n", "007,NA\n"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "minus sign": CLEAN.replace("-0.125", "\u22120.125"),
    "day first": dated("12.01.2024", "13.01.2024"),
    "month first": dated("1/12/2024", "1/13/2024"),
    "month names": dated("12 Jan 2024", '"January 13, 2024"'),
    "compact dates": dated("20240112", "20240113"),
    "offsets": dated("2024-01-12T00:00+01:00", "2024-01-13T00:00+02:00"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_reads_as_the_clean_file(spelling):
    assert_is_clean(saved(SPELLINGS[spelling]))


def test_parquet_gzip_and_other_encodings():
    pd.read_csv(saved(CLEAN), dtype={"site_id": str}).set_index("date").to_parquet("data.parquet")
    assert_is_clean("data.parquet")
    assert_is_clean(saved(gzip.compress(CLEAN.encode()), "data.csv.gz"))
    assert_is_clean(saved(CLEAN.encode("utf-16")), encoding="utf-16")
    assert_is_clean(saved(CLEAN.replace(",\n", ",NA\n").replace(",", "  ")), delimiter=" ")


@pytest.mark.parametrize(
    ("content", "role", "message"),
    [
        ("", NUMBERS, "empty"),
        ("x\n", NUMBERS, "header and no rows"),
        ("1\n2\n", NUMBERS, "no header"),
        ("n,xs\n1,2\n", NUMBERS, "no column 'x'.*Did you mean 'xs'"),
        ("n x\n1 2\n", NUMBERS, "--delimiter"),
        ("x,x\n1,2\n", NUMBERS, "could be 'x' .column 1. and 'x' .column 2."),
        ("title\n\nn,x\n1,2\n\n2,1O\n", NUMBERS, "'1O' on line 6"),
        ('n,x\n"two\nlines",2\n2,inf\n', NUMBERS, "'inf' on line 4"),
        ("n,x\n1,2\n2,3,5\n", NUMBERS, "line 3.*3 cells"),
        ("n,x\n1,2\nSource: a survey\n", NUMBERS, "line 3.*1 cell,"),
        ('n,x\n1,"a\n2,b\n', LABELS, "line 2.*quotation marks"),
        ("n,x\n1,2\n2,3\nTotal,5\n", NUMBERS, "line 4.*totals"),
        ("n,x\n1,a\nn,x\n1,b\n", LABELS, "header comes again on line 3"),
        (b"n,x\n1,caf\xe9\n", LABELS, "Line 2.*--encoding"),
        (b"PAR1\0 cut short", NUMBERS, "damaged Parquet"),
        (cells("1,234", "987"), NUMBERS, "line 2.*--decimal"),
        ("n;x\n1;1.234\n2;987\n", NUMBERS, "line 2.*--decimal"),
        (cells("1.5", "2.5", "2,5"), NUMBERS, "'2,5' on line 4"),
        (cells("1.5", "2.5", "n.d."), COVARIATE, r"line 4.*C\(x\)"),
        (cells("12 kg", "13 kg"), COVARIATE, "line 2"),
        (cells("01/02/2024", "01/03/2024"), TIMES, "line 2.*'%d/%m/%Y' or --date-format '%m/%d/%Y'"),
        (cells("13/01/2024", "01/14/2024", "15/01/2024"), TIMES, "line 3"),
        (cells("2024-12-01", "2024-13-01"), TIMES, "line 3"),
        (cells("13/01/24"), TIMES, "--date-format"),
        (cells("EU", "NA"), LABELS, "line 3.*--missing"),
        ("n,value\n1,10\n2,20\nn,x\n3,30\n", NUMBERS, "line 2 above it.*--header-line 4"),
        ("n,value\n1,a\n\nn,x\n3,b\n", LABELS, "line 2 above it.*--header-line 4"),
        ("residue\nA\nX\nC\n", LABELS, "line 2 above it.*--header-line 3"),
        ("x\nA\nC\nTotal\n", LABELS, "line 4.*totals"),
        ("x\n1\n\ufeffx\n2\n", LABELS, "header comes again on line 3"),
        ("```\nx\n1\n2\n```\n", LABELS, "line 5.*Markdown"),
        (cells("2024-01-01T00:00+09:00", "2024-01-02T00:00"), TIMES, "line 3.*no UTC offset"),
        (cells("20240228", "20240230"), TIMES, "line 3"),
        ("x\n1\n\n3\n", NUMBERS, "line 3.*--empty-rows"),
        ("x\n1\n  \n3\n", NUMBERS, "line 3.*--empty-rows"),
        ("x\n\n2\n3\n", NUMBERS, "line 2.*--empty-rows"),
    ],
)
def test_a_fault_or_an_ambiguity_is_named(content, role, message):
    with pytest.raises(bh.DataError, match=message):
        column(content, role)


def test_options_settle_each_ambiguity():
    assert column(cells("1,234", "987"), decimal="point") == [1234, 987]
    assert column(cells("1,234", "987"), decimal="comma") == [1.234, 987]
    assert column(cells("01/02/24"), TIMES, date_format="%d/%m/%y") == [pd.Timestamp("2024-02-01")]
    assert column(cells("EU", "NA", ""), LABELS, missing=("",)) == ["EU", "NA", None]
    assert column(cells("EU", "NA"), LABELS, missing=("NA",)) == ["EU", None]
    assert column(cells("1", "-999.0", "NA", "?"), missing=("-999", "?")) == [1, None, None, None]
    assert column("x\n1\n\n3\n", empty_rows="missing") == [1, None, 3]
    assert column("x\n1\n\n3\n", empty_rows="skip") == [1, 3]


def test_header_line_skips_rows_that_look_like_data():
    assert column("n,value\n1,10\nn,x\n3,30\n", header_line=3) == [30]


def test_a_bare_family_keeps_every_symbol_of_the_only_column():
    model = bh.HMM(2, bh.Categorical())
    for symbols in ("ACYDA", "YAC", "ACY"):
        path = saved("\n".join(["residue", *symbols]))
        assert "".join(read_dataset(path, model, ReadOptions()).frame["y"]) == symbols
    with pytest.raises(bh.DataError, match="no header"):
        read_dataset(saved("A\nC\nA\n"), model, ReadOptions())
    assert column("x\na\nx\nb\n", LABELS) == ["a", "x", "b"]
    assert column("Data\nx\nrain\nsun\n", LABELS) == ["rain", "sun"]


@pytest.mark.parametrize(
    ("digits", "expected"),
    [
        ("202312", "2023-12-01"),
        ("202312.0", "2023-12-01"),
        ("2023123123", "2023-12-31 23:00"),
        ("202312312350", "2023-12-31 23:50"),
        ("20231231235059", "2023-12-31 23:50:59"),
    ],
)
def test_compact_dates_are_dates(digits, expected):
    assert column(cells(digits), TIMES) == [pd.Timestamp(expected)]
    assert column(pd.DataFrame({"x": [int(float(digits))]}).to_parquet(), TIMES) == [pd.Timestamp(expected)]


def test_other_numbers_stay_numeric_times():
    assert column(cells("202312", "202313"), TIMES) == [202312, 202313]
    assert column(cells("1801011200"), TIMES) == [1801011200]
    role = roles_of(bh.HMM(2, bh.Normal(), time="x"), {"x": np.array([200000.0])})["x"]
    assert column(cells("200001"), role) == [200001]


def test_a_column_named_pi_is_read_where_it_exists():
    model = bh.HMM(2, {"y": bh.Normal("~ sin(pi * x)")})
    assert set(read_dataset(saved("x,y\n1,2\n"), model, ReadOptions()).frame) == {"x", "y"}
    assert read_dataset(saved("x,y,pi\n1,2,3\n"), model, ReadOptions()).frame["pi"].tolist() == [3]


def test_a_missing_code_in_parquet():
    assert column(pd.DataFrame({"x": [1.5, -999]}).to_parquet(), missing=("-999",)) == [1.5, None]


def test_one_column_keeps_its_gaps_and_decimal_commas():
    assert column('x\n1,5\n""\nNA\n3\n') == [1.5, None, None, 3]


def test_another_column_shows_the_decimal_mark():
    assert column("w;x\n0,5;1.234\n1;987\n") == [1234, 987]


def test_a_row_of_empty_outputs_is_not_skipped():
    with pytest.raises(bh.DataError, match="line 3"):
        read_columns(saved("x,y\n1,2\n,\n3,4\n"), {"x": NUMBERS, "y": NUMBERS}, set(), ReadOptions())


@pytest.mark.parametrize(
    ("content", "role", "message", "expected"),
    [
        ("x\n1\n2\n\n", NUMBERS, "line 4", [1, 2]),
        ("n,x\n1,5\n,\n2,6\n", NUMBERS, "line 3", [5, 6]),
        ("n\tx\n1\t987\n2\t1.500\n", NUMBERS, "--decimal comma", [987, 1.5]),
        ("year,x\n2003,1\n2002,2\n2001,3\n", NUMBERS, "oldest first", [1, 2, 3]),
        (cells("007", "7", "NA"), IDS, "read as an ID", ["007", "7", "NA"]),
        (cells("rain", "Rain"), LABELS, "kept apart", ["rain", "Rain"]),
    ],
)
def test_a_likely_reading_comes_with_a_warning(content, role, message, expected):
    with pytest.warns(UserWarning, match=message):
        assert column(content, role) == expected


def test_numbers_are_read_to_the_last_bit():
    values = (np.random.default_rng(0).normal(size=500) * np.logspace(-200, 200, 500)).tolist()
    assert column(cells(*values)) == values


def test_labels_become_numbers_only_where_nothing_is_lost():
    assert column(cells("2", "10", "NA"), LABELS) == [2, 10, None]
    for labels in (["1.1", "1.10"], ["9007199254740992", "9007199254740993"], ["1e3", "1000"], ["None", "."]):
        assert column(cells(*labels), LABELS) == labels


def test_new_data_is_read_as_the_training_data_was():
    model = bh.HMM(2, {"x": bh.Categorical()})
    role = roles_of(model, {"x": np.array(["007", "12", "NA"], object)})["x"]
    assert column(cells("12", "NA"), role) == ["12", "NA"]
    assert column(cells("0.50", "1"), roles_of(model, {"x": np.array([0.5, 1])})["x"]) == [0.5, 1]


def test_quarters_and_clock_changes():
    assert column(cells("Q4 1951", "1952-Q1"), TIMES) == [pd.Timestamp("1951-10"), pd.Timestamp("1952-01")]
    first, second = column(cells("2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00"), TIMES)
    assert second - first == pd.Timedelta(hours=1)


def test_written_text_is_no_formula_and_reads_back(tmp_path):
    symbols = ["=1+1", "@home", "-", "+x", "'=quoted", "-2.5", "007", "a,b"]
    deliver(pd.DataFrame({"x": symbols, "=name": -1.5}), tmp_path / "out.csv", False)
    written = pd.read_csv("out.csv", dtype=str)
    assert written["x"].tolist() == ["'=1+1", "'@home", "'-", "'+x", "''=quoted", "-2.5", "007", "a,b"]
    assert set(written["'=name"]) == {"-1.5"}
    assert column((tmp_path / "out.csv").read_text(), LABELS) == symbols
