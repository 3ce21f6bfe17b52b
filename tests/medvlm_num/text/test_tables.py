import datetime
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicom_tools import InputError
from medvlm_num.text import read_table, write_table
from medvlm_num.text.tables import read_text


@pytest.fixture
def read(tmp_path):
    def read_bytes(text, encoding="utf-8", required=("id",)):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "t.csv", required=required)

    return read_bytes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "id,long_mm,date,node\n007é,12.5,2024-03-14,yes\n",
        "ID;Long (mm);Date;Node\r\n007é;12,5;14.03.2024;WAHR\r\n;;;\r\n",
        "sep=;\nid;long_mm;date;node\n007é;12,5 mm;14/03/2024 09:30;1\n",
        'Lesions, by date\n\n,,,\n id , LONG MM ,date,node\n"007é","12,5",3/14/24,TRUE\n\n',
        "id\nid\tlong_mm\tdate\tnode\t\r007é\t1.25E+01\t14-Mar-24\tx\t\r",
        'id|long_mm|date|node\n="007é"|12.5|45365|Y\nid|long_mm|date|node\n',
    ],
)
def test_any_way_of_saving_reads_the_same(read, text, encoding):
    (row,) = read(text, encoding)
    assert (row["id"], row.number("long_mm", unit="mm"), row.flag("node")) == ("007é", 12.5, True)
    assert row.date("date") == datetime.date(2024, 3, 14)
    assert row["absent"] == ""


@pytest.mark.parametrize(
    "written",
    ["20240201", "2024/2/1", "1.2.24", "Feb 1st, 2024", "1 février 2024", "2024-02-01T10:00:00Z", "2024年2月1日"],
)
def test_dates_that_can_mean_one_day(read, written):
    assert read(f"id;date\na;{written}\n").rows[0].date("date") == datetime.date(2024, 2, 1)


@pytest.mark.parametrize(("other", "month"), [("25/02/2024", 2), ("02/25/2024", 1)])
def test_the_column_shows_which_is_the_month(read, other, month):
    assert read(f"id,date\na,01/02/2024\nb,{other}\n").rows[0].date("date").month == month


@pytest.mark.parametrize(
    ("text", "value"),
    [("id;x\na;1,234\n", 1.234), ("id,x\na,1.234\n", 1.234), ("id;x\na;-1.234,5\n", -1234.5), ("id;x\na;n/a\n", None)],
)
def test_decimal_and_thousands_marks(read, text, value):
    assert read(text).rows[0].number("x") == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("name,x\na,1\n", "no column named id"),
        ("id,x,X\na,1,2\n", "more than one column named x"),
        ("id,x\n\na,12,5\n", "line 3: more cells"),
        ('id,x\n"a,1\nb,2\n', "line 2: a quotation mark"),
        ("id,x\na,secret\n", "line 2, column x: it is not a number"),
        ("id,x\na,1e999\n", "not a number"),
        ("id;x\na;1.234\nb;2,5\n", "decimals or thousands"),
        ("id,date\na,01/02/2024\n", "line 2, column date: the day cannot be told from the month"),
        ("id,date\na,01/02/2024\nb,25/02/2024\nc,02/25/2024\n", "cannot be told"),
        ("id,date\na,2024-02-30\n", "not a date"),
        ("PK\3\4\0\0", "not plain text"),
    ],
)
def test_what_is_unclear_is_refused_without_quoting_it(read, text, message):
    with pytest.raises(InputError, match=message) as error:
        for row in read(text):
            row.number("x")
            row["date"] and row.date("date")
    assert "secret" not in str(error.value)


def test_a_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "t").write_bytes(b"a" * (2**20 + 1))
    with pytest.raises(InputError, match="larger than 1 MB"):
        read_text(tmp_path / "t", max_mb=1)


def test_formulas_are_written_as_text_and_numbers_as_numbers():
    file = io.StringIO()
    write_table(file, ["a", "b", "c"], [{"a": "=1+1", "b": -1.5, "c": "x;=2"}])
    assert file.getvalue().splitlines()[1] == '"\'=1+1",-1.5,"x;=2"'


@given(st.text("=+-@',;\"\n aé", max_size=8).map(str.strip))
def test_written_text_reads_back(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        write_table(file, ["id", "text"], [{"id": "1", "text": text}])
    assert read_table(path, required=["id"]).rows[0]["text"] == text
