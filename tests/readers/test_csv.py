"""CSV and TSV: headers, delimiters and quoting."""

import csv
import io
import random

import pytest

from tests.readers.reading import read, refusal

TEXTS = ["plain", 'say "hi", ok; a|b\tc', "two\r\nlines\n", " é\u2028\0 ", "NA", "007"]


def table(texts, **dialect):
    out = io.StringIO(newline="")
    csv.writer(out, **dialect).writerows([["id", "text"], *enumerate(texts)])
    return out.getvalue()


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.txt", "a.dat"])
@pytest.mark.parametrize("delimiter", ",\t;|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_header_shows_the_delimiter(write, name, delimiter, encoding):
    result = read(write(name, table(TEXTS, delimiter=delimiter).encode(encoding)))
    assert (result.texts, result.ids, result.lines) == (TEXTS, list("012345"), [2, 3, 4, 7, 8, 9])


@pytest.mark.parametrize(
    "content",
    [
        "text\na\nb",
        "id,text\n1,a,\n2,b,\n",
        "id,text\r1,a\r2,b\r",
        "sep=;\nid;text\n1;a\n2;b\n",
        "\n,,\nid,Text ,\n\n1,a,\n2,b\n",
        'id, text\n1, "a"\n2, b\n',
        "id,text\n1,a\nid,text\n2,b\n",
        '\ufeff"id","text"\n1,a\n\ufeff"id","text"\n2,b\n',
    ],
)
def test_tables_as_people_save_and_join_them(write, content):
    assert read(write("a.csv", content)).texts == ["a", "b"]


def test_random_tables(write):
    rng = random.Random(6)
    for _ in range(100):
        texts = ["".join(rng.choices('a",;\t\r\n é', k=rng.randrange(9))) for _ in range(30)]
        path = write("a.csv", table(texts, delimiter=rng.choice(",;\t")))
        result = read(path, input_format="csv")
        assert (result.texts, result.stats.records) == ([text for text in texts if text], 30)


def test_a_long_field(write):
    assert read(write("a.csv", table(["x\n" * 500_000]))).texts == ["x\n" * 500_000]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"2,one, two", "3 fields"),
        (b"2,Dear all,", "3 fields"),
        (b"2", "1 field"),
        (b'2,"quoted" on', "quote"),
        (b"2,caf\xe9", "invalid UTF-8 at byte offset 17"),
    ],
)
def test_a_bad_row(write, row, cause):
    path = write("a.csv", b"id,text\n1,a\n" + row + b"\n3,b\n")
    assert "line 3: " in refusal(path)
    result = read(path, on_error="skip")
    assert (result.texts, result.rejected_lines) == (["a", "b"], [3])
    assert cause in result.rejects[0]["cause"]


def test_an_open_quote_never_takes_the_rest_of_the_file(write):
    path = write("a.tsv", 'id\ttext\n1\t"a\n2\tb\n')
    assert "unquoted-tsv" in refusal(path, on_error="skip")
    assert read(path, input_format="unquoted-tsv").texts == ['"a', "b"]


def test_a_stray_quote_never_takes_the_next_rows(write):
    texts = ['"Wait, she began.', "A plain line.", 'And that was all."', "The end."]
    path = write("a.tsv", table(texts, delimiter="\t", quoting=csv.QUOTE_NONE, quotechar=None))
    message = refusal(path, on_error="skip")
    assert "line 2: " in message
    assert "--input-format unquoted-tsv; if not, --input-format tsv" in message
    assert read(path, input_format="unquoted-tsv").texts == texts
    assert len(read(path, input_format="tsv").texts) == 2


@pytest.mark.parametrize("rows", ['1,"a "b" c\nc, d\ne"\n', '1,"a\n2,b\n3,"c" d\n4,e\n'])
def test_a_bad_quote_over_several_lines_cannot_be_skipped(write, rows):
    assert "line 2: " in refusal(write("a.csv", f"id,text\n{rows}"), on_error="skip")


def test_cells_under_no_name_are_not_dropped(write):
    assert "line 3: " in refusal(write("a.csv", "id,text,,\n1,a,,\n2,one, two,\n"))


@pytest.mark.parametrize(
    ("rows", "texts"),
    [
        ('0,"\\\\alpha, \\\\beta"\n1,C:\\dir\n', ["\\alpha, \\beta", "C:\\dir"]),
        ('0,"a \\"go\\"\nfirst, second\nlast"\n1,b\n', ['a "go"\nfirst, second\nlast', "b"]),
    ],
)
def test_spark_s_backslashes_need_their_format(write, rows, texts):
    path = write("a.csv", f"id,text\n{rows}")
    message = refusal(path, on_error="skip")
    assert "line 2: " in message
    assert "--input-format spark-csv; if not, --input-format csv" in message
    assert read(path, input_format="spark-csv").texts == texts


@pytest.mark.parametrize("proof", ["a, \\n", 'say "hi"', "a, C:\\"])
def test_backslashes_are_text_in_a_file_that_spark_cannot_have_written(write, proof):
    texts = ["a, \\\\ b", proof]
    assert read(write("a.csv", table(texts))).texts == texts
    assert read(write("a.csv", table(texts[:1])), input_format="csv").texts == texts[:1]


def test_a_title_is_passed_over_and_counted(write):
    path = write("a.csv", "Export of May\n\nid,text\n1,a\n")
    result = read(path)
    assert (result.texts, result.lines, result.stats.above_header) == (["a"], [4], 2)
    for content in ("Export of May 5, 2024\n\nid,text\n1,a\n", "A title\n\ntext\na\n"):
        assert read(write("a.csv", content)).texts == ["a"]
    for content in ("May,by us\nid,text\n1,a\n", "sentence\nhello\nwords, text, more\na, b, c\n"):
        assert "there is no field 'text'" in refusal(write("a.csv", content))


def test_faulty_headers(write):
    assert "the fields are 'id', 'body'" in refusal(write("a.csv", "id;body\n1;a\n"))
    assert "two fields" in refusal(write("b.csv", "text,text\na,b\n"))
    assert "--id-field" in refusal(write("c.csv", "text\na\n"), id_field="key")


def test_a_later_row_is_not_taken_for_the_header(write):
    path = write("a.csv", "kind,body\nimage,a\ntext,b\nimage,c\n")
    assert "the fields are 'kind', 'body'" in refusal(path, on_error="skip")
