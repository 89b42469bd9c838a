"""A file with one thing wrong is read rightly, or the message points to that thing."""

import numpy as np
import pytest

import sparkflow as sf

RETURN = "<s>\noak\n;\r}\nelm\n"


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_lone_carriage_return_shifts_no_id(write_list, end):
    path = write_list(RETURN.replace("\n", end))
    assert sf.Vocabulary.from_file(path, delimiter="").lookup([";\r}", "elm"]).tolist() == [2, 3]
    assert sf.HashTable.from_file(path, -1, delimiter="")["elm"] == 3
    for read in (sf.Vocabulary.from_file, lambda path: sf.HashTable.from_file(path, -1)):
        with pytest.raises(sf.SparkflowError, match="line 3: .*carriage return.*delimiter=''"):
            read(path)


def test_carriage_returns_elsewhere(write):
    for content in ("a\rb\rc\r", "a\rb\rc\n", "a\nb\nc\r"):
        assert sf.Vocabulary.from_file(write(content), delimiter="").tokens.tolist() == list("abc")
    quoted = sf.Vocabulary.from_file(write('oak,1\n";\r}",2\nelm,3\n'), column=0)
    assert quoted.tokens.tolist() == ["oak", ";\r}", "elm"]
    assert sf.HashTable.from_file(write("a,1\nb,2\rc,3\n"), 0).to_dict() == {"a": 1, "b": 2, "c": 3}
    assert sf.HashTable.from_file(write("a,1\r \nb,2\n"), 0).to_dict() == {"a": 1, "b": 2}
    with pytest.raises(sf.SparkflowError, match="line 2: .*carriage return"):
        sf.Vocabulary.from_file(write("word\na\rb\nc\n", "words.csv"), column="word")
    with pytest.raises(sf.SparkflowError, match="blank"):
        sf.Vocabulary.from_file(write("a\r\r\nb\r\r\n"), delimiter="")


@pytest.mark.parametrize(
    ("content", "default", "options", "message", "absent"),
    [
        ("k,v\na,#DIV/0!\nb,1\nc,2", 0, {}, "line 2.*'#DIV/0!'", "header"),
        ("k,v\na,#DIV/0!\nb,1", 0.0, {}, "line 2.*'#DIV/0!'", "header"),
        ("k;v\na;#NAME?", 0, {"delimiter": ";"}, "line 2.*'#NAME\\?'", "header"),
        ("k,v\na,tbd\nb,1", 0, {}, "line 2 has 'tbd'", "cannot tell"),
        ("Stock,\n,\nk,v\na,1\nb,2", 0, {}, "line 3 has 'v'.*skip_lines=2", "cannot tell"),
        ("a,#VALUE!\nb,1\nc,2", 0, {}, "line 1: '#VALUE!'", "cannot tell"),
        ("n,word\n3,a\n5,b", 0, {}, "line 2: 'a'.*key= and value=", "value_dtype"),
        ("1.0,a\n2.0,b", 0.0, {}, "line 1: 'a'.*key= and value=", "_dtype"),
        (
            "3\ta\n5\tb\n7\t1999",
            0,
            {"delimiter": "\t"},
            "line 1: 'a'.*key= and value=",
            "value_dtype",
        ),
        ("true,a\nfalse,b", False, {}, "line 1: 'a'.*key= and value=", "value_dtype"),
        ("1,2,a\n3,4,b", np.zeros(2), {}, "line 1: 'a'.*key= and value=", "value_dtype"),
        ("a,1\nb,2", "", {"key_dtype": int}, "line 1: .*'a'.*key= and value=", "value_dtype"),
        ("a,1\nb\0,2\nc,3", 0, {}, "line 2: .*NUL.*remove", "cp1252"),
        ("\0a,1\nb,2\n", 0, {}, "line 1: .*NUL.*remove", "cp1252"),
        ("é,1\nb,2\n\0\0\0\0", 0, {}, "line 3: .*NUL.*remove", "cp1252"),
        (b"a\0,1\n\xe9,2\n", 0, {}, "line 2: .*0xe9.*cp1252", "NUL"),
    ],
)
def test_the_message_names_the_fault(write, content, default, options, message, absent):
    with pytest.raises(sf.SparkflowError, match=message) as caught:
        sf.HashTable.from_file(write(content), default, **options)
    assert absent not in str(caught.value).partition(".csv")[2]


def test_integer_tokens(write, write_list):
    path = write_list("7\n-42\n")
    assert sf.Vocabulary.from_file(path).tokens.tolist() == ["7", "-42"]
    assert sf.Vocabulary.from_file(path, key_dtype=np.int32)[[-42, 2**40]].tolist() == [1, -1]
    assert sf.Vocabulary.from_file(write("n,id\n1,9\n"), column="id", key_dtype=int)[9] == 0
    for content, dtype, message in [
        ("7\nx\n", int, "line 2: .*'x' is not an integer"),
        ("7\n007\n", int, "line 2: .*also on line 1"),
        ("7\n", float, "str or integers"),
        ("7\n", bytes, "str or integers"),
    ]:
        with pytest.raises(sf.SparkflowError, match=message):
            sf.Vocabulary.from_file(write_list(content), key_dtype=dtype)
