"""From a column of text to keys or values of one type."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.arrays.arithmetic import Array, DType
from sparkflow.arrays.keys.casting import exact
from sparkflow.arrays.keys.keys import Column, Part
from sparkflow.arrays.keys.strings import arrow_type
from sparkflow.errors import CastError
from sparkflow.resources.tables.text.lines import Lines, first, matches

MISSING = r"(?i:|na|n/a|#n/a|null|none|nan|\\n|-|\?)"
SPOILED = rf"{MISSING}|#.*[!?]|.*[^\pL\d_-]\d.*"  # once a number, perhaps: #REF!, "about 3"
_INTEGER = r"[+-]?\d+"
_WHOLE = rf"{_INTEGER}(?:\.0+)?"  # pandas writes 1.0 in a column that once had a null
_SPACERS = " '\u00a0\u202f\u2019"  # these group thousands, whatever the decimal mark
_CHOOSE = "pass key= and value= if the columns are in another order, as names or positions from 0"
_AS_TEXT = "pass value_dtype=str and a default to suit"
_BOOL = "(?i:true|false)"


def _number(point: str, group: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACERS}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?"
    return rf"[+\x{{2212}}-]?(?:{digits}|(?i:inf|infinity))"


_NUMBERS = {".": _number(".", ","), ",": _number(",", ".")}
NUMBER = "|".join(_NUMBERS.values())
TYPED = f"{NUMBER}|{_BOOL}"
_SIGN = r"(?:[A-Z]{0,2}\p{Sc}|[A-Z]{3} )"
_UNIT = r"(?:\p{Sc}|%|[a-df-zA-DF-Z]\pL{0,2}|[eE]\pL{1,2})"  # an "e" alone may start an exponent
AMOUNT = rf"-?{_SIGN}\pZ?(?:{NUMBER})|(?:{NUMBER})\pZ?{_UNIT}"
ALONE = "write each number alone, with no currency sign or unit"


def may_be_label(column: Lines, row: int) -> bool:
    """Whether a cell among numbers may be their name or their unit, and not a number gone wrong."""
    return not matches(column.text[row : row + 1], rf"{SPOILED}|{AMOUNT}|\PL*\pN\PL*")[0]


def to_keys(column: Lines, part: Part | None, remedy: str = f"correct it, or {_CHOOSE}") -> Column:
    """Integers if every key is one, or else strings, unless `part` says which."""
    if (row := first(matches(column.text, ""))) is not None:
        raise column.fault(row, "the key is empty; fill it in or remove the line")
    if isinstance(part, type):
        return column.text.cast(arrow_type(part))
    if part is None and not matches(column.text[:1], _WHOLE)[0]:
        return column.text
    if (row := first(~matches(column.text, _WHOLE))) is not None:
        if part is None:
            return column.text
        raise column.fault(row, f"the key {column.show(row)} is not an integer; {remedy}")
    if part is None:
        _refuse_codes(column, "key_dtype")
    return to_numbers(
        column, pc.utf8_ltrim(column.text, "+"), part or np.dtype(np.int64), "key_dtype=str"
    )


def to_values(
    column: Lines,
    part: Part | None,
    default: npt.ArrayLike | None,
    decimal: str | None,
    delimiter: str,
) -> Column:
    """Values of type `part`, or else of the kind of `default`, or else as they look."""
    if part is None and isinstance(default, str | bytes):
        part = str if isinstance(default, str) else bytes
    if part is None and default is None:
        present = ~matches(column.text, MISSING)
        if 2 * matches(column.text, TYPED).sum() < max(present.sum(), 1):
            part = str
        else:
            _refuse_codes(column, "value_dtype")
    if isinstance(part, type):
        return column.text.cast(arrow_type(part))
    like = np.asarray(default)
    # A plain integer default leaves it to the file whether the values are integers.
    if part is None and like.dtype.kind in ("biuf" if hasattr(default, "dtype") else "bf"):
        part = like.dtype
    wants_bool = matches(column.text[:1], _BOOL)[0] if part is None else part.kind == "b"
    if wants_bool:
        if (row := first(~matches(column.text, "(?i:true|false|yes|no|1|0)"))) is not None:
            raise column.fault(
                row, f"{column.show(row)} is neither true nor false; correct it, or {_CHOOSE}"
            )
        return matches(column.text, "(?i:true|yes|1)")
    text = column.text
    if not matches(text, r"-?\d+").all():
        wanted = part is not None or default is not None
        text = _plain_numbers(column, decimal, delimiter, wanted=wanted)
        if part is None and not matches(text, _INTEGER).all():
            part = np.dtype(np.float64)
    values = to_numbers(column, text, part or np.dtype(np.int64), "another value_dtype")
    if values.dtype.kind == "f":
        _refuse_rounding(column, text, values)
    return values


def _refuse_rounding(column: Lines, text: pa.Array, values: Array) -> None:
    """As in every other write, a fraction may round to fit a float, and an integer may not."""
    large = np.flatnonzero(np.abs(values) >= 2 ** (np.finfo(values.dtype).nmant + 1))
    rows = large[matches(text.take(large), _INTEGER)]
    for row, digits in zip(rows.tolist(), text.take(rows).to_pylist(), strict=True):
        if int(digits) != int(values[row]):
            raise column.fault(
                row,
                f"{column.show(row)} is an integer that {values.dtype} cannot hold exactly; pass "
                "another value_dtype, or write it with a decimal mark if it may be rounded",
            )


def _refuse_codes(column: Lines, option: str) -> None:
    code = r"0\d+|\+\d+|-0\d*|.*\..*" if option == "key_dtype" else r"0\d+"
    if (row := first(matches(column.text, code))) is not None:
        raise column.fault(
            row, f"{column.show(row)} may be a code or a number; pass {option}=str or {option}=int"
        )


def _plain_numbers(column: Lines, decimal: str | None, delimiter: str, *, wanted: bool) -> pa.Array:
    """The numbers as Arrow reads them: with a decimal point, and no groups.

    `wanted` says that the caller asked for numbers, so that reading text would be no remedy.
    """
    text = column.text
    # Programs that separate by commas or spaces write 1.234 for a fraction.
    points = decimal == "." if decimal else delimiter in ", "
    if points and matches(text, r"-?\d+(?:\.\d+)?").all():
        return text
    marks = decimal or ".,"
    fits = {mark: matches(text, f"{_NUMBERS[mark]}|(?i:nan)") for mark in marks}
    if (row := first(~np.logical_or.reduce(list(fits.values())))) is not None:
        if matches(text[row : row + 1], AMOUNT)[0]:
            otherwise = "" if wanted else f", or {_AS_TEXT}"
            raise column.fault(row, f"{column.show(row)} is not a number; {ALONE}{otherwise}")
        if 2 * matches(text, rf"{MISSING}|#.*|\PL*\d.*").sum() < len(text):
            raise column.fault(
                row,
                f"{column.show(row)} is not a number, and its column is mostly text; {_CHOOSE}, "
                "or a string default if the values are text",
            )
        otherwise = _AS_TEXT
        if matches(text[row : row + 1], MISSING)[0]:
            cause = "is a missing value, which a table cannot hold; fill it in or remove the line"
        else:
            cause = f"is not a number{f' with {decimal=}' if decimal else ''}; correct it"
            if not row and may_be_label(column, row) and matches(text[1:], NUMBER).all():
                otherwise = "remove the line if it gives names or units"
        raise column.fault(row, f"{column.show(row)} {cause}, or {otherwise}")
    possible = [mark for mark in marks if fits[mark].all()]
    if not possible:
        early, late = sorted(first(~fit) or 0 for fit in fits.values())
        raise column.fault(
            late,
            f"{column.show(late)} and {column.show(early)} on line {column.numbers[early]} "
            "have different decimal marks; write them alike",
        )
    doubtful = ".*,.*" if points else ".*[.,].*"
    if len(possible) > 1 and (row := first(matches(text, doubtful))) is not None:
        raise column.fault(
            row,
            f"{column.show(row)} may be a fraction or in the thousands; "
            "pass decimal='.' or decimal=','",
        )
    if possible[0] == "." and matches(text, r"[\d.eE-]+").all():
        return text
    group = "," if possible[0] == "." else "."
    text = pc.replace_substring_regex(text, f"[{group}{_SPACERS}]", "")
    text = pc.replace_substring(pc.replace_substring(text, ",", "."), "\u2212", "-")
    plain: pa.Array = pc.utf8_ltrim(text, "+")
    return plain


def to_numbers(column: Lines, text: pa.Array, dtype: DType, remedy: str) -> Array:
    """`text`, which is `column` as Arrow reads numbers, as `dtype`."""

    def convert(part: pa.Array) -> Array:
        if dtype.kind == "f":
            numbers = part.cast(pa.float64()).to_numpy()
            if not matches(part.filter(np.isinf(numbers)), "(?i:-?inf.*)").all():
                raise CastError("overflow")
            return exact(numbers, dtype, "a value")
        try:
            return np.asarray(part.cast(pa.from_numpy_dtype(dtype)).to_numpy())
        except pa.ArrowInvalid:  # 3.0 is whole too
            whole = pc.replace_substring_regex(part, r"\.0*$", "")
            return np.asarray(whole.cast(pa.from_numpy_dtype(dtype)).to_numpy())

    try:
        return convert(text)
    except (pa.ArrowInvalid, CastError):
        low, high = 0, len(text)
    while high - low > 1:  # Arrow does not say which row failed
        middle = (low + high) // 2
        try:
            convert(text[low:middle])
            low = middle
        except (pa.ArrowInvalid, CastError):
            high = middle
    raise column.fault(low, f"{column.show(low)} does not fit {dtype}; pass {remedy}")
