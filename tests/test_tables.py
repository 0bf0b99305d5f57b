import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hdm_ppl.io import tables
from hdm_ppl.io.tables import read_table

VALUES = [[1.5, -2], [np.nan, 0.25], [3, 400]]


def read(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, **options)


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,-2\n,0.25\n3,4e2\n",
        "\ufeffa,b\r\n1.5,-2\r\nNA,0.25\r\n3,400",
        "a;b\n1,5;-2\n;0,25\n3;400\n",
        'a,b\n"1,5",-2\n,"0,25"\n3,400\n',
        "a\tb\n1.5\t\N{MINUS SIGN}2\n\t0.25\n3\t400\n",
        "a   b\n 1.5  -2\n nan 0.25\n 3 400\n",
        "a, b\n1.5, -2\n, 0.25\n3, 400\n",
        "Walk 4, second take\n\na,b\n1.5,-2\n,0.25\n\n3,400\n\n",
        "Walking;;\n;;\na;b;\n1,5;-2;\n#N/A;0,25;\n3;400;\n;;\n",
        "time,a,b\ns,mm,deg\n0,1.5,-2\n1,,0.25\n2,3,400\n",
        "sep=;\na;b\n1.5;-2\n;0.25\n3;400\n",
        "# a,b\n1.5,-2\nnan,0.25\n3,400\n",
        "Time (s),a,b\n0.0,1.5,-2\n0.1,,0.25\n0.2,3,400\n",
        "when,a,b\n2020-01-01 10:00,1.5,-2\n2020-01-02 10:00,,0.25\n2020-01-03 10:00,3,400\n",
        ",a,b\n0,1.5,-2\n1,,0.25\n2,3,400\n",
        '"a","b"\n"1",1.5,-2\n"2",NA,0.25\n"3",3,400\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    table = read(tmp_path, text)
    assert_array_equal(table.values, VALUES)
    assert table.channels == ("a", "b")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1.5,-2\n,0.25\n3,400\n", VALUES),
        ("0,1\n1.5,-2\n,0.25\n3,400\n", VALUES),
        ("a,b\n,\n1,2\n,\n3,4\n", [[np.nan] * 2, [1, 2], [np.nan] * 2, [3, 4]]),
        ('a\n1.5\n""\n3\n\n', [[1.5], [np.nan], [3]]),
        ("1.5\n2.5\n", [[1.5], [2.5]]),
        ("a,b\n1,\n2,\n", [[1, np.nan], [2, np.nan]]),
    ],
)
def test_frames_are_neither_lost_nor_invented(tmp_path, text, values):
    assert_array_equal(read(tmp_path, text).values, values)


def test_columns_and_labels_by_name(tmp_path):
    text = "t,a,b,what\n0,1,2,walk\n1,3,4,=run\n"
    table = read(tmp_path, text, label_column="what")
    assert (table.channels, table.times, table.labels) == (("a", "b"), ["0", "1"], ["walk", "=run"])
    assert_array_equal(read(tmp_path, text, columns=["b", "t"]).values, [[2, 0], [4, 1]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\n1.5\n\n3\n", "line 3 is blank"),
        ("a\n#DIV/0!\n3\n", "line 2"),
        ("a,b\n(1.5),(2.5)\n3,4\n", "line 2"),
        ("", "no numbers"),
        ("a,b\n1,2\n3,x\n", "line 3, column 'b': 'x'"),
        ("a,b\n1,2\n3,4\n5\n", "line 4 has 1 cells"),
        ('a,b\n"1,234",2\n5,4\n', "decimals or thousands"),
        ("a;b\n1.234;2\n5,5;4\n", "decimals or thousands"),
        ("a\n1,5\n2,25\n", "one column with decimal commas"),
        ("time,a\n0,1\n1,1\n2,1\n5,1\n", "line 5: the time column 'time' does not rise in even steps"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read(tmp_path, content)


def test_oversized_text_and_pickles_are_refused(tmp_path, monkeypatch):
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(ValueError, match=r"objects\.npy"):
        read_table(tmp_path / "objects.npy")
    monkeypatch.setattr(tables, "MOST_BYTES", 4)
    with pytest.raises(ValueError, match="larger than"):
        read(tmp_path, "1,2\n3,4\n")
