"""A file as columns of text: a list of tokens or a delimited table, with or without a header."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow.compute as pc

from sparkflow.arrays.arithmetic import whole_number
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.files.stores.uris import PathOrUri
from sparkflow.resources.tables.text.cells import NUMBER
from sparkflow.resources.tables.text.delimited import WHOLE, split
from sparkflow.resources.tables.text.header import EVIDENCE, doubt, has_header, refuse_title
from sparkflow.resources.tables.text.lines import Lines, first, matches, read_lines

_TABLE_NAME = re.compile(r"(?i)\.([ct])sv(\.(gz|bz2|zst))?$")
_SEPARATORS = "\t,;|"
_QUOTED = f'(^|[{_SEPARATORS}]) *"(?:[^"]|"")+"'
_T = TypeVar("_T")


@dataclass(frozen=True)
class Sheet:
    """The rows of a file. `delimiter` is empty for a list of tokens."""

    columns: list[Lines]
    names: list[str] | None
    delimiter: str
    top: Lines  # starts with the header, or else with the first row

    def place(self, column: str | int) -> int:
        """Where a column is, given its position or its name in any letter case."""
        if isinstance(column, str):
            if self.names is None:
                raise BadValueError(f"with header=False, give a position, not the name {column!r}")
            found = [n for n, name in enumerate(self.names) if name == column] or [
                n for n, name in enumerate(self.names) if _simplified(name) == _simplified(column)
            ]
            if len(found) == 1:
                return found[0]
            problem = "more than one column" if found else "no column"
            raise self.top.fault(
                0,
                f"the header {self.names} has {problem} {column!r}; give a position, "
                "or pass skip_lines if the header is further down",
            )
        column, count = whole_number("a column's position", column), len(self.columns)
        if not -count <= column < count:
            raise self.top.fault(
                0,
                f"{self.top.show(0)} has {count} column(s), so none at position {column}; "
                "count from 0, or pass delimiter",
            )
        return column % count

    def require_no_gaps(self) -> None:
        """Where a row's place is its id, a blank line may or may not have been meant to count."""
        rows = self.columns[0]
        ends = rows.numbers + sum(
            pc.count_substring_regex(column.text, "[\r\n]").to_numpy() for column in self.columns
        )
        if (row := first(rows.numbers[1:] > ends[:-1] + 1)) is not None:
            raise BadValueError(f"{rows.path}, line {ends[row] + 1}: {_BLANK}")


_BLANK = "the line is blank, which makes the ids after it uncertain; remove it"


def _simplified(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def read_sheet(
    path: PathOrUri,
    delimiter: str | None,
    header: bool | None,
    skip_lines: int,
    encoding: str | None,
    use: Callable[[Sheet], _T],
    *,
    several: str | None = None,
    quoting: bool | None = None,
    compression: str | None = "infer",
) -> _T:
    """What `use` makes of a file. `several` is what to say, if there must not be several columns.

    Where the header is in doubt, `use` is tried on each reading, to find the advice that works.
    """
    if delimiter is not None and not (
        isinstance(delimiter, str) and re.fullmatch(r'(?![\r\n"])[\x01-\x7f]|', delimiter)
    ):
        raise BadValueError(f"{delimiter=}; expected one ASCII character, or '' for whole lines")
    if header is not None and not isinstance(header, bool):
        raise BadTypeError(f"{header=}; expected True, False or None")
    if quoting is not None and not isinstance(quoting, bool):
        raise BadTypeError(f"{quoting=}; expected True, False or None")
    skip_lines = whole_number("skip_lines", skip_lines, least=0)
    lines = read_lines(path, encoding, compression, whole=delimiter == "")[skip_lines:]
    # A byte order mark at the start of a later line is left by joining files with `cat`.
    lines = replace(lines, text=pc.utf8_ltrim(lines.text, "\ufeff"))
    filled = ~matches(lines.text, "" if delimiter == "" else "[ \t]*")
    if not filled.any():
        raise BadValueError(
            f"{lines.path} is empty" + f" after line {skip_lines}" * bool(skip_lines)
        )
    lines = lines[: len(lines) - int(filled[::-1].argmax())]
    if delimiter != "" and (hint := re.fullmatch("sep=([\t -~])", lines.text[0].as_py())):
        lines, delimiter = lines[1:], delimiter or hint[1]
    if delimiter is None:
        if named := _TABLE_NAME.search(lines.path):
            delimiter = "," if named[1] in "cC" else "\t"
        _refuse_other_separators(lines, delimiter)
    if delimiter:
        columns = split(lines, delimiter, quoting)
    else:
        columns = [_tokens(lines, verbatim=delimiter == "")]
    if not len(columns[0]):
        raise BadValueError(f"{lines.path} has no rows")
    if len(columns) == 1 and lines.returns:
        _refuse_returns(columns[0])
    top = lines[int(columns[0].numbers[0] - lines.numbers[0]) :]
    if several and len(columns) > 1:
        raise top.fault(0, f"{top.show(0)} has {len(columns)} columns; pass {several}, or {WHOLE}")

    def attempt(skipped: int, named: bool) -> BadValueError | None:
        try:
            use(_sheet([column[skipped:] for column in columns], top, delimiter or "", named))
        except BadValueError as error:
            return error
        return None

    if header is None:
        header = delimiter != "" and has_header(columns, listed=delimiter is None)
    if header is not False:
        refuse_title(columns, top, attempt, named=bool(header))
    if header is None:
        raise doubt(columns, top, attempt)
    return use(_sheet(columns, top, delimiter or "", header))


def _sheet(columns: list[Lines], top: Lines, delimiter: str, header: bool) -> Sheet:
    if not header:
        return Sheet(columns, None, delimiter, top)
    if len(columns[0]) == 1:
        raise top.fault(0, f"there are no rows below the header {top.show(0)}")
    names = [column.text[0].as_py() for column in columns]
    body = [column[1:] for column in columns]
    again = np.ones(len(body[0]), bool)
    for name, column in zip(names, body, strict=True):
        again &= pc.equal(column.text, name).to_numpy(zero_copy_only=False)
    if len(body) > 1 and (row := first(again)) is not None:
        raise body[0].fault(row, "the header is repeated, as in files that were joined; remove it")
    return Sheet(body, names, delimiter, top)


def _refuse_other_separators(lines: Lines, named: str | None) -> None:
    """Most lines must not have a separator other than the one that the file's name gives."""
    sample = lines[:EVIDENCE]
    sample = sample[~matches(sample.text, f'[ "{_SEPARATORS}]*')]
    bare = pc.utf8_rtrim(pc.replace_substring_regex(sample.text, _QUOTED, r"\1x"), " \t")
    held = {mark: matches(bare, f".*[{mark}].*") for mark in _SEPARATORS}
    # Text often has commas, so they only count against tabs if more lines have them.
    least = max(len(sample) / 2, 1, held[named].sum() + (named == "\t") if named else 0)
    marks = [mark for mark in _SEPARATORS if held[mark].sum() >= least]
    if others := [mark for mark in marks if mark != named]:
        row = first(held[others[0]]) or 0
        options = " or ".join(f"delimiter={mark!r}" for mark in marks)
        raise sample.fault(
            row, f"{sample.show(row)} may be columns; pass {options} to split it, or {WHOLE}"
        )


def _refuse_returns(tokens: Lines) -> None:
    """With one column, nothing shows whether a carriage return ends a token or is part of it."""
    ended = np.isin(tokens.numbers, list(tokens.returns)) & ~matches(tokens.text, "(?s).*\r.*")
    if (row := first(ended[:-1])) is not None:
        raise tokens.fault(
            row,
            f"{tokens.show(row)} is followed by a lone carriage return, but other lines end in a "
            "line feed; end all the lines alike, or pass delimiter='' if it is part of the token",
        )


def _tokens(lines: Lines, verbatim: bool) -> Lines:
    if not verbatim:
        lines = replace(lines, text=pc.utf8_rtrim(lines.text, " \t"))
    if (row := first(matches(lines.text, ""))) is not None:
        spaces = "" if verbatim else ", or pass delimiter='' if it has spaces that are a token"
        raise lines.fault(row, _BLANK + spaces)
    if verbatim:
        return lines
    if (row := first(matches(lines.text, "[ \t].*"))) is not None:
        raise lines.fault(row, f"{lines.show(row)} is indented; correct it, or pass {WHOLE}")
    sample = lines.text[:EVIDENCE]
    if matches(sample, '".+"').all():
        raise lines.fault(
            0, f"{lines.show(0)} is in quotes; pass delimiter=',' to remove them, or {WHOLE}"
        )
    rest = sample[1:] if len(sample) > 2 else sample  # the first may be a header
    if matches(rest, rf"\S+ +\S+|(?:{NUMBER}) .+|.+ (?:{NUMBER})").all():
        raise lines.fault(
            0, f"{lines.show(0)} may be columns; pass delimiter=' ' to split it, or {WHOLE}"
        )
    return lines
