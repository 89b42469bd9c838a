"""Work out how a CSV file is written, and check its rows, with no JVM.

The patterns here mean the same to Python and to Spark, so the two accept the same rows.
"""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from input_files import HEAD, File, FileError

QUOTED = '"[^"]*(?:""[^"]*)*"'
MISSING = r"(?i)^(?:|na|n/a|#n/a|nan|null|none|\\n|-)$"
SPACERS = " '\u00a0\u202f"  # between thousands
NUMBERS = {
    point: f"^[-+\u2212]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}{SPACERS}][0-9]{{3}})+)"
    f"(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][-+]?[0-9]+)?$"
    for point, group in (".,", ",.")
}
TITLE_LINES = 50  # how far down the header may be


@dataclass(frozen=True)
class Layout:
    """What the first lines of a file show."""

    delimiter: str
    names: tuple[str, ...]  # one for each field; empty where the header's is
    numeric: tuple[str, ...]
    above: tuple[str, ...]  # the header's line, and those before it
    decimal: str | None = None

    @property
    def blank(self) -> str:
        """A pattern for a row with nothing in it."""
        return f'^[ \t{self.delimiter}]*(?:""[ {self.delimiter}]+)*(?:"")?$'

    @property
    def totals(self) -> str:
        """A pattern for a spreadsheet's row of sums, which would count everything twice."""
        return f'(?i:"?(?:grand )?totals?:?"?[{self.delimiter}](?:"")?[{self.delimiter}])'

    @property
    def row(self) -> str:
        """A pattern for a row with every field, and no stray quote."""
        sep = f"[{self.delimiter}]"
        field = f' *(?:{QUOTED} *|[^" {self.delimiter}][^{self.delimiter}]*)?'
        return f"^(?!{self.totals}){field}(?:{sep}{field}){{{len(self.names) - 1}}}$"

    @property
    def doubtful(self) -> str:
        """A pattern for numbers such as 1,234. Between commas, 1.234 is surely a fraction."""
        marks = "," if self.delimiter == "," else ".,"
        return f"^[-+\u2212]?[1-9][0-9]{{0,2}}[{marks}][0-9]{{3}}$"


def fields_of(record: str, delimiter: str) -> list[str]:
    fields = next(csv.reader([record], delimiter=delimiter, skipinitialspace=True), [])
    return [field.strip(" ") for field in fields]


def fold(name: str) -> str:
    """`Arr Delay` as `arr_delay`."""
    return re.sub(r"[\s_.-]+", "_", name.strip().lower())


def name_columns(where: str, header: list[str], wanted: Iterable[str]) -> list[str]:
    """The header, with the wanted columns spelled as asked for and the others made distinct."""
    folded = [fold(name) for name in header]
    if missing := [name for name in wanted if name not in folded]:
        raise FileError(f"{where} lacks the columns {missing}; it has {header}")
    if twice := [name for name in wanted if folded.count(name) > 1]:
        raise FileError(f"{where} has more than one column named {twice[0]!r}; rename one")
    names: list[str] = []
    for name, short in zip(header, folded, strict=True):
        name = short if short in wanted else name
        while name and name.lower() in map(str.lower, names):
            name += "_"
        names.append(name)
    return names


def find_header(file: File, columns: dict[str, str]) -> Layout:
    """The header is the first line that names every one of `columns`."""
    lines = [line.rstrip("\n") for line in itertools.islice(file.lines(), TITLE_LINES)]
    splits = [
        (number, delimiter, fields_of(line[:100_000], delimiter))
        for number, line in enumerate(lines, 1)
        for delimiter in ",;\t|"
        if line.strip()
    ]
    if not splits:
        raise FileError(f"{file.name} is empty")
    number, delimiter, header = max(splits, key=lambda s: len({*map(fold, s[2])} & {*columns}))
    names = name_columns(f"{file.name}, line {number}: the header", header, columns)
    numeric = tuple(name for name, kind in columns.items() if kind != "string")
    return Layout(delimiter, tuple(names), numeric, tuple(lines[:number]))


def records(file: File, layout: Layout) -> Iterator[tuple[int, str]]:
    """Each row's first line number and its text, which has line breaks if a quoted field does."""
    row, blank, sep = re.compile(layout.row), re.compile(layout.blank), layout.delimiter
    unclosed = re.compile(f'(?: *(?:{QUOTED} *|[^" {sep}][^{sep}]*)?[{sep}])* *{QUOTED[:-1]}')
    lines = itertools.islice(enumerate(file.lines(), 1), len(layout.above), None)
    for number, line in lines:
        while '"' in line and unclosed.fullmatch(line):
            _, more = next(lines, (0, None))
            if more is None or len(line) > 100_000:
                raise file.fault(number, "a quote opens here and never closes")
            line += more
        line = line.rstrip("\n")
        if blank.match(line) or line in layout.above:  # joined files repeat their header
            continue
        if not row.match(line):
            if re.match(layout.totals, line):
                raise file.fault(number, f"{line[:80]!r} is a row of totals; remove it")
            count, expected = len(fields_of(line[:100_000], sep)), len(layout.names)
            cause = f"{count} field(s), but the header has {expected}"
            cause = cause if count != expected else "a stray quote"
            raise file.fault(number, f"{line[:80]!r} has {cause}")
        yield number, line


def check_numbers(file: File, layout: Layout, rows: Iterable[tuple[int, str]]) -> str | None:
    """Refuse what is not clearly a number, and give the decimal mark if the rows show it."""
    decimal, doubt = layout.decimal, None
    places = {name: layout.names.index(name) for name in layout.numeric}
    for number, record in rows:
        fields = fields_of(record, layout.delimiter)
        for name, place in places.items():
            text = fields[place]
            if re.match(MISSING, text):
                continue
            marks = [mark for mark, pattern in NUMBERS.items() if re.match(pattern, text)]
            if not marks or (decimal and decimal not in marks):
                mark = f" with the decimal mark {decimal!r}" if marks else ""
                raise file.fault(number, f"{name} is {text!r}, which is not a number{mark}")
            if len(marks) == 1:
                decimal = marks[0]
            elif doubt is None and re.match(layout.doubtful, text):
                cause = f"{name} is {text!r}, which may be a fraction or in the thousands"
                doubt = file.fault(number, f"{cause}; pass --decimal . or --decimal ,")
    if doubt and not decimal:
        raise doubt
    return decimal


def _says_nothing(record: str, layout: Layout, columns: Iterable[str]) -> bool:
    fields = dict(zip(layout.names, fields_of(record, layout.delimiter), strict=True))
    return all(re.match(MISSING, fields[name]) for name in columns)


def sniff(file: File, columns: dict[str, str], decimal: str | None) -> tuple[Layout, bool]:
    """The layout, and whether Spark can split the file by lines. The first rows are checked."""
    layout = replace(find_header(file, columns), decimal=decimal)
    head = list(itertools.islice(records(file, layout), HEAD))
    if head and _says_nothing(head[0][1], layout, columns):
        cause = f"{head[0][1][:80]!r} has none of {list(columns)}, like a row of units; remove it"
        raise file.fault(head[0][0], cause)
    layout = replace(layout, decimal=check_numbers(file, layout, head))
    return layout, file.suits_spark() and not any("\n" in record for _, record in head)


def check_all(file: File, layout: Layout, by_lines: bool) -> None:
    """Find the line that Spark refused, which Spark itself cannot number."""
    for number, record in records(file, layout):
        if by_lines and "\n" in record:
            cause = f"a field has a line break, though none of the first {HEAD:,} rows has"
            raise file.fault(number, f"{cause}; remove it, or move this row to the top")
        check_numbers(file, layout, [(number, record)])
