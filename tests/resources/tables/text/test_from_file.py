import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkflow as sf

LINE = sf.HashTable.LINE_NUMBER
TOKENS = ["the", "café", ",", '"', "new york", "007", "NA", "a\u2028b"]
PRICES = "item,price\ntea,1.5\ncafé,1200.25\n"
SAVED = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "no final newline": lambda text: text[:-1].encode(),
    "blank end": lambda text: (text + "\n  \n\n").encode(),
    "trailing spaces": lambda text: text.replace("\n", " \n").encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_however_a_file_was_saved(write, write_list, save):
    path = write_list(save("\n".join(TOKENS) + "\n"))
    assert sf.Vocabulary.from_file(path).tokens.tolist() == TOKENS
    assert sf.HashTable.from_file(path, -1).to_dict() == {t: n for n, t in enumerate(TOKENS)}
    assert sf.HashTable.from_file(path, "?").to_dict() == dict(enumerate(TOKENS))
    assert sf.HashTable.from_file(write(save(PRICES)), 0).to_dict() == {"tea": 1.5, "café": 1200.25}


@pytest.mark.parametrize(
    "content",
    [
        "a,1.5\nb,1200.25",
        "sep=;\nk;v\na;1,5\nb;1\u00a0200,25",
        '"k","v"\n"a","1.5"\n"b","1,200.25"',
        'k, v\n "a" , 1.5\nb, "1,200.25"',
        "\nk,v,\na,+1.5,\n\n,,\nb,1.20025e3,\n,,",
    ],
)
def test_however_a_table_was_laid_out(write, content):
    assert sf.HashTable.from_file(write(content), 0.0).to_dict() == {"a": 1.5, "b": 1200.25}


@pytest.mark.parametrize(
    ("content", "default", "options", "expected"),
    [
        ("id,name\n1,foo\n2,NA", "?", {}, {1: "foo", 2: "NA"}),
        ("1,007\n2,8", "?", {}, {1: "007", 2: "8"}),
        ("a,1", None, {}, {"a": 1}),
        ("a,true\nb,FALSE", False, {}, {"a": True, "b": False}),
        ("a,9007199254740993\nb,1", 0, {}, {"a": 2**53 + 1, "b": 1}),
        ("a,1.234\nb,2", 0, {}, {"a": 1.234, "b": 2}),
        ("a;1.234\nb;2", 0, {"decimal": ",", "delimiter": ";"}, {"a": 1234, "b": 2}),
        ("007,1\n8,2", 0, {"key_dtype": str}, {"007": 1, "8": 2}),
        ("007,1\n8.0,2", 0, {"key_dtype": int}, {7: 1, 8: 2}),
        ("a,x\nb,y", b"", {"header": False, "key_dtype": bytes}, {b"a": b"x", b"b": b"y"}),
        ("Code ,Full Name\nb,y", "", {"value": "full_name"}, {"b": "y"}),
        ("a,1\nb,2", "", {"key": 1}, {1: "a", 2: "b"}),
        ("a\nb", None, {"key": LINE, "header": False}, {0: "a", 1: "b"}),
        ("w,n\na,7\nb,9", -1, {"key": "w", "value": LINE}, {"a": 0, "b": 1}),
        ("a,b\n \na ", -1, {"delimiter": ""}, {"a,b": 0, " ": 1, "a ": 2}),
        ('"\t1\nb\t2\nc"\t3', 0, {"delimiter": "\t", "quoting": False}, {'"': 1, "b": 2, 'c"': 3}),
        ('1,"x\n\ny"\n2," ""z"" "', "", {}, {1: "x\n\ny", 2: ' "z" '}),
        ('a,1\n"b,2\nc",3', 0, {}, {"a": 1, "b,2\nc": 3}),
        ("Stock\n\nk,v\na,1", 0, {"skip_lines": 2}, {"a": 1}),
        ("é,1\nb,2".encode("cp1252"), 0, {"encoding": "cp1252"}, {"é": 1, "b": 2}),
        ("a,1\na,2", 0, {"duplicates": "last"}, {"a": 2}),
        ("a,1,5\na,2,6", 0, {"key": [0, 1]}, {("a", 1): 5, ("a", 2): 6}),
        ("k,x,y\na,1,u", {"y": "", "x": 0}, {}, {"a": {"x": 1, "y": "u"}}),
        ("a,1,u\nb,2,v", {"x": 0}, {"key": 2, "value": [1]}, {"u": {"x": 1}, "v": {"x": 2}}),
        ("k,x,y\na,1,u", None, {"value": [1, "y"]}, {"a": {"x": 1, "y": "u"}}),
    ],
)
def test_columns_and_types(write, content, default, options, expected):
    assert sf.HashTable.from_file(write(content), default, **options).to_dict() == expected


def test_a_vector_default_takes_a_column_for_each_element(write):
    path = write('the 0.5 1.250\n" -2 3 \n')
    table = sf.HashTable.from_file(path, np.zeros(2, np.float32), delimiter=" ", quoting=False)
    found = table.lookup(['"', "x"])
    assert (found.dtype, found.tolist()) == (np.float32, [[-2, 3], [0, 0]])


@pytest.mark.parametrize(
    ("content", "default", "message"),
    [
        ("code,name\nUA,United", "", "line 1: .*header=True or header=False"),
        ("k,v\na,1\nb,#REF!\nc,2", 0, "line 3 has '#REF!' among numbers"),
        ("a,#DIV/0!\nb,1", 0, "line 1: .*header=True"),
        ("a,about 3\nb,1", 0, "line 1: .*header=True"),
        ("1.0,1\n2.0,2", 0, "line 1: '1.0'.*key_dtype=int"),
        ("0,1\na,5\nb,6", 0, "line 1: .*header=True"),
        ("id\n5\n6", 0, "line 1: .*header=True"),
        ("a,b;1\nc,d;2", 0, "line 1: .*delimiter=',' or delimiter=';'"),
        ("sep=;\na;2\nb;1.234", 0, "line 3: '1.234'.*decimal="),
        ('a,2\nb,"1,234"', 0, "line 2: '1,234'.*decimal="),
        ("sep=;\na;1.5\nb;1,5", 0, "line 3: .*line 2 have different decimal marks"),
        ("8,1\n007,2", 0, "line 2: '007'.*key_dtype=str"),
        ("a,1\nb,007", None, "line 2: '007'.*value_dtype=str"),
        ("1,1\n99999999999999999999,2", 0, "line 2: .*key_dtype=str"),
        ("a,1\nb,2\nc,300", np.int8(0), "line 3: '300' does not fit int8"),
        ("a,1\nb,1e999", 0.0, "line 2: .*does not fit float64"),
        ("k,v\na,1\n\nb,NA", 0, "line 4: 'NA' is a missing value"),
        ("1,1\n2,0x10", 0, "line 2: '0x10' is not a number"),
        ("a,1\n,2", 0, "line 2: the key is empty"),
        ("a,1\nb,2\n\nc,3,4", 0, "line 4: .*3 field"),
        ("Stock\n\nk,v\na,1", 0, "line 3: .*skip_lines=2"),
        ('a,1\n"b,2\nc,3', 0, "line 2: .*quote"),
        ('sep=\t\n"a"\t1\n"b"\t2\n"c', 0, "line 4: .*quote"),
        ('1,"x\ny"\n2,z\n1,w', "", "line 4: the key 1 is also on line 1.*duplicates="),
        ("a,1,2\nb,3,4", 0, "line 1: .*key= and value="),
        (b"a\r\n\xe9\r\n", 0, "line 2: .*encoding='cp1252'"),
        ("a\nb\n".encode("utf-16-le"), 0, "line 1: .*encoding='utf-16-le'"),
        ("\n\n", 0, "is empty"),
    ],
)
def test_a_doubtful_or_broken_file_is_refused(write, content, default, message):
    with pytest.raises(ValueError, match=message) as caught:
        sf.HashTable.from_file(write(content), default)
    assert isinstance(caught.value, sf.SparkflowError)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("the 5\nof 4", "line 1: .*delimiter=' '"),
        ('"a"\n"b"', "line 1: .*in quotes"),
        ("a\n b", "line 2: .*indented"),
    ],
)
def test_a_doubtful_list_is_refused(write_list, content, message):
    with pytest.raises(sf.SparkflowError, match=message):
        sf.HashTable.from_file(write_list(content), 0)


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": "::"},
        {"header": 0},
        {"quoting": 3},
        {"compression": "zip"},
        {"encoding": "hex"},
        {"decimal": ";"},
        {"skip_lines": -1},
        {"encoding": "nope"},
        {"key": "nope"},
        {"key": 2},
        {"key": []},
        {"key": "item", "header": False},
        {"key_dtype": float},
        {"value": ["price"]},
        {"duplicates": "sum"},
    ],
)
def test_a_bad_option_is_refused(write, options):
    with pytest.raises(sf.SparkflowError):
        sf.HashTable.from_file(write(PRICES), 0, **options)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a\nb\na\n", {}, "line 3: the token 'a' is also on line 1"),
        ("a\n\nb\n", {}, "line 2: the line is blank"),
        ("a,1\n\nb,2\n", {"column": 0, "delimiter": ","}, "line 2: the line is blank"),
        ("a\t1\nb\t2\n", {"delimiter": "\t"}, "line 1: .*column="),
    ],
)
def test_a_vocabulary_never_shifts_ids(write_list, content, options, message):
    with pytest.raises(sf.SparkflowError, match=message):
        sf.Vocabulary.from_file(write_list(content), **options)


def test_a_vocabulary_from_a_column(write):
    path = write('word\n"a,b"\n7\n', "words.csv")
    with pytest.raises(ValueError, match="header=True"):
        sf.Vocabulary.from_file(path)
    vocabulary = sf.Vocabulary.from_file(path, column="word", num_oov_buckets=1)
    assert vocabulary.lookup(["a,b", "7", "word"]).tolist() == [0, 1, 2]


def test_a_rewritten_file_gives_its_new_contents(write_list):
    old = sf.Vocabulary.from_file(write_list("a\nb\n"))
    new = sf.Vocabulary.from_file(write_list("b\na\n"))
    assert (old.lookup("a"), new.lookup("a")) == (0, 1)


def test_paths_and_uris(write, tmp_path):
    path = write("a\nb\n", "my words.txt")
    for spelling in (str(path), path.as_uri(), f"file://{path}"):
        assert len(sf.Vocabulary.from_file(spelling)) == 2
    for missing in (tmp_path / "no", (tmp_path / "no").as_uri()):
        with pytest.raises(FileNotFoundError, match="does not exist") as caught:
            sf.Vocabulary.from_file(missing)
        assert isinstance(caught.value, sf.SparkflowError)
    with pytest.raises(sf.SparkflowError, match="directory"):
        sf.Vocabulary.from_file(tmp_path)


@given(st.lists(st.text('ab ",;\n', max_size=5), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_what_the_csv_module_wrote_is_read_back(tmp_path_factory, values, delimiter):
    text = io.StringIO()
    rows = [("k", "v"), *enumerate(values)]
    csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    assert sf.HashTable.from_file(path, "", delimiter=delimiter).to_dict() == dict(
        enumerate(values)
    )
