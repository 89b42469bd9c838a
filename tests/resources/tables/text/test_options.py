"""A file that only a guess could read is refused, and the option that is named reads it."""

import bz2
import csv
import gzip
import os
import re
import sys

import pyarrow as pa
import pytest

import sparkflow as sf

PRICES = {"tea": 1.5, "café": 1200.25}
TEXT = "tea 1.5\ncafé 1200.25\n"
PACKED = {
    "gzip": (".gz", gzip.compress),
    "bz2": (".bz2", bz2.compress),
    "zstd": (".ZST", lambda data: pa.compress(data, "zstd", asbytes=True)),
}


def table(path, **options):
    return sf.HashTable.from_file(path, 0.0, **options).to_dict()


def spaced(path, **options):
    return table(path, delimiter=" ", **options)


def vectors(path, **options):
    read = sf.HashTable.from_word_vectors(path, **options)
    return {token: vector.item() for token, vector in read.to_dict().items()}


def needs(read, path, **options):
    """What is read with `options`, each of which the message names when they are left out."""
    with pytest.raises(sf.SparkflowError) as caught:
        read(path)
    for name, value in options.items():
        assert re.search(rf"{name}=('\w+',? (or )?)*{re.escape(repr(value))}", str(caught.value))
    return read(path, **options)


@pytest.mark.parametrize("read", [spaced, vectors])
class TestBytes:
    @pytest.mark.parametrize(
        ("content", "encoding"),
        [
            (TEXT.encode("cp1252"), "cp1252"),
            (TEXT.replace("\n", "\r\n").encode("utf-16"), "utf-16"),
            (("\ufeff" + TEXT).encode("utf-16-be"), "utf-16"),
            (TEXT.encode("utf-16-le"), "utf-16-le"),
        ],
    )
    def test_another_encoding(self, write_list, read, content, encoding):
        assert needs(read, write_list(content), encoding=encoding) == PRICES

    def test_a_wrong_encoding(self, write_list, read):
        path = write_list(TEXT.encode("utf-32"))
        for encoding in (None, "cp1252", "utf-16"):
            with pytest.raises(sf.SparkflowError, match="line 1: .*pass the file's encoding"):
                read(path, encoding=encoding)
        assert read(path, encoding="utf-32") == PRICES

    @pytest.mark.parametrize("codec", PACKED)
    def test_the_name_gives_the_compression(self, write_list, read, codec):
        ending, pack = PACKED[codec]
        data = pack(TEXT.encode())
        assert read(write_list(data, ending)) == PRICES
        assert needs(read, write_list(data), compression=codec) == PRICES
        assert needs(read, write_list(TEXT, ending), compression=None) == PRICES
        with pytest.raises(sf.SparkflowError, match=f"damaged {codec}"):
            read(write_list(data[:-9], ending))
        with pytest.raises(sf.SparkflowError, match="compression="):
            read(write_list(data), encoding="latin-1")


def test_a_nul_is_kept_on_request(write_list):
    found = needs(vectors, write_list("a\0b 1\n"), encoding="utf-8", compression=None)
    assert found == {"a\0b": 1}


def test_a_nul_in_a_file_of_columns(write_list):
    path, options = write_list("c 2\na\0b 1\n"), {"encoding": "utf-8", "compression": None}
    if sys.version_info >= (3, 11):
        assert spaced(path, **options) == {"c": 2, "a\0b": 1}
    else:
        with pytest.raises(sf.SparkflowError, match="line 2: .*NUL"):
            spaced(path, **options)


def test_a_bad_byte_far_down_has_its_line(write_list):
    path = write_list("é€\r\n".encode() * 400_000 + b"\xe9\r\n")
    with pytest.raises(sf.SparkflowError, match="line 400001: the byte 0xe9"):
        sf.Vocabulary.from_file(path)


def test_a_pipe():
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as file:
            file.write(TEXT.encode())
        assert spaced(f"/dev/fd/{reading}") == PRICES


@pytest.mark.parametrize(
    ("name", "content", "delimiter"),
    [
        ("a.txt", "tea,1.5\ncafé,1200.25", ","),
        ("a.txt", "tea\t1.5\ncafé\t1200.25", "\t"),
        ("a.tsv", "tea,1.5\ncafé,1200.25", ","),
        ("a.csv", "tea\t1,5\ncafé\t1200,25", "\t"),
        ("a.csv", "k|v\ntea|1.5\ncafé|1200.25", "|"),
        ("a.csv", "tea;1,5\ncafé;1.200,25", ";"),
        ("a.csv", '"k";"v"\n"tea";"1,5"\n"café";"1200,25"', ";"),
    ],
)
def test_a_separator_that_the_name_does_not_give(write, name, content, delimiter):
    assert needs(table, write(content, name), delimiter=delimiter) == PRICES


def test_other_separators_inside_fields_need_no_option(write):
    assert table(write("a,b\t1\nc,d\t2\n", "a.TSV")) == {"a,b": 1, "c,d": 2}
    assert table(write('"a;b",1\n"c;d",2\n')) == {"a;b": 1, "c;d": 2}
    assert table(write("k,v\na|b,1\nc|d,2\n")) == {"a|b": 1, "c|d": 2}


def test_quotes_as_tokens(write):
    assert needs(table, write('"\t1\nb\t2\n', "a.tsv"), quoting=False) == {'"': 1, "b": 2}
    paired = write('"\t1\nc"\t3\n', "a.tsv")
    assert needs(table, paired, quoting=False) == {'"': 1, 'c"': 3}
    assert needs(table, paired, quoting=True) == {"\t1\nc": 3}


def test_only_the_spaces_outside_quotes_are_dropped(write):
    path = write('5" disk ,1 \n " a "", b " , 2\n"c \n d" ,3\n')
    assert table(path) == {'5" disk': 1, ' a ", b ': 2, "c \n d": 3}


def test_a_long_file_keeps_its_fields_and_line_numbers(write):
    limit, long = csv.field_size_limit(), "x" * 200_000
    text = f"{long},0\n" + "".join(f'"a\n{row}",{row}\n' for row in range(2000))
    assert table(write(text)) == {long: 0} | {f"a\n{row}": row for row in range(2000)}
    with pytest.raises(sf.SparkflowError, match="line 4002: .*quote"):
        table(write(text + '"b"c,1\nd,2\n'))
    assert csv.field_size_limit() == limit
