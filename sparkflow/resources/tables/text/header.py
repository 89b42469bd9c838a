"""Whether a table's first row is a header, and what to advise where that is in doubt."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from sparkflow.errors import BadValueError, with_values
from sparkflow.resources.tables.text.cells import (
    ALONE,
    AMOUNT,
    MISSING,
    SPOILED,
    TYPED,
    may_be_label,
)
from sparkflow.resources.tables.text.lines import Lines, first, matches

EVIDENCE = 1000  # rows that the first is compared with
_WORD = r"[#_ ]*\pL.*"
_ERROR = r"#[A-Z/0]+[!?]|Err:\d+"  # what a spreadsheet writes for a formula that failed

# The error, if any, from reading the table without its first rows, and with or without a header.
Attempt: TypeAlias = Callable[[int, bool], BadValueError | None]


def has_header(columns: list[Lines], *, listed: bool = False) -> bool | None:
    """A word above a column of numbers is a header, and a number above one is not.

    None where that does not settle it. `listed` says that the file is a list of tokens.
    """
    votes = set(map(_vote, columns)) - {None}
    heads = [column.text[0].as_py() for column in columns]
    if listed and True not in votes:
        return False
    # pandas names unnamed columns 0, 1, ..., and "id,2024" is a header with a number in it.
    numbered = len(heads) > 1 and heads == [str(place) for place in range(len(heads))]
    if len(votes) == 1 and not numbered and not (len(columns) == 1 and True in votes):
        return votes.pop()
    return None


def _vote(column: Lines) -> bool | None:
    head, below = column.text[:1], column.text[1:EVIDENCE]
    typed = matches(below, TYPED)
    if len(below) and not (typed.any() and (typed | matches(below, MISSING)).all()):
        return None
    if matches(head, TYPED)[0]:
        return False
    named = len(below) and matches(head, _WORD)[0] and not matches(head, SPOILED)[0]
    return True if named else None


def refuse_title(columns: list[Lines], top: Lines, attempt: Attempt, *, named: bool) -> None:
    """A spreadsheet saves a title as a row with only its first cell.

    `named` says that there is a header, which that row may then be.
    """
    filled = [~matches(column.text[:EVIDENCE], "") for column in columns[1:]]
    if not filled or not (rows := first(np.logical_or.reduce(filled))):
        return
    table = [column[rows:] for column in columns]
    below = has_header(table)
    if named and below is False:
        return
    line = columns[0].numbers[rows]
    advice = f"pass skip_lines={line - 1}"
    if below is None and not named:
        advice += f" and header=True, or False if line {line} is no header"
    if named:
        advice += ", or name every column if it is the header"
    elif attempt(0, False) is None:
        advice += "; if it is a row with empty cells, set header to False and skip nothing"
    else:
        advice += "; if it is a row, fill in its empty cells"
    names = [column.show(0) for column in table if _vote(column)]
    reason = f", since line {line} has {names[0]} above numbers" if below else ""
    raise top.fault(0, f"{top.show(0)} looks like a title{reason}; {advice}")


def doubt(columns: list[Lines], top: Lines, attempt: Attempt) -> BadValueError:
    """The error for a first row that may be a header. It advises only what reads the file."""
    errors = {header: error for header in (True, False) if (error := attempt(0, header))}
    options = " or ".join(f"header={header}" for header in (True, False) if header not in errors)
    for column in columns:
        if error := _bad_cell(column[:EVIDENCE], options, attempt):
            return error
    if not options:  # the fault lies elsewhere
        amounts = any(matches(column.text[:1], AMOUNT)[0] for column in columns)
        alone = len(columns[0]) == 1 and matches(top.text[:1], r".*\d.*")[0]
        return errors[False] if amounts or alone else errors[True]
    title = f", or skip_lines={top.numbers[0]} if it is a title" if len(columns[0]) > 1 else ""
    return top.fault(0, f"cannot tell whether {top.show(0)} is a header; pass {options}{title}")


def _bad_cell(column: Lines, options: str, attempt: Attempt) -> BadValueError | None:
    """Name the cell that keeps a column from being numbers, if that is what left the doubt."""
    below = column[1:]
    typed, failed = matches(below.text, TYPED), matches(below.text, _ERROR)
    amount, row = matches(column.text, AMOUNT), first(~typed & ~matches(below.text, MISSING))
    if row is None:
        if not typed.any() or may_be_label(column, 0) or matches(column.text[:1], f"|{TYPED}")[0]:
            return None
        remedy = "correct it, or pass header=True if it names the column"
        if amount[0]:
            remedy = f"{ALONE}, unless it names the column, for which set header to True"
        return column.fault(
            0, f"{column.show(0)} is not a number, but the cells below it are; {remedy}"
        )
    if 2 * (typed | failed).sum() < len(below) or (amount[0] and not options):
        return None
    remedy = ALONE if amount[row + 1] else "correct that cell"
    leads = not ((typed | failed)[: row + 1].any() or matches(column.text[:1], TYPED)[0])
    if leads and may_be_label(below, row):
        remedy += ", or remove the line if it gives units"
        if attempt(row + 1, True) is None:
            skipped = below.numbers[row] - 1
            remedy += f", or pass skip_lines={skipped} and header=True if it is the header"
    if options and not failed[row]:
        remedy += f", or pass {options} if they are text"
    cause = f"line {below.numbers[row]} has {below.show(row)} among numbers"
    return with_values(BadValueError(f"{column.path}: {cause}; {remedy}"))
