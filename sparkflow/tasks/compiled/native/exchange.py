"""What a row takes from the program's words, and what it leaves there."""

from __future__ import annotations

from dataclasses import replace
from types import NoneType

from llvmlite import ir

from sparkflow.tasks.compiled.native import arrays, sequences
from sparkflow.tasks.compiled.native.code import Code
from sparkflow.tasks.compiled.native.operators import fit
from sparkflow.tasks.compiled.native.values import (
    BIT,
    BYTE,
    NONE,
    REAL,
    WORD,
    Group,
    Known,
    Number,
    Refusal,
    Value,
    View,
    is_float,
)
from sparkflow.tasks.compiled.parts import (
    CAPACITY,
    COUNT,
    DATA,
    ENDS,
    HAS_DICT,
    HOLDS_ARRAY,
    ROW,
    ArrayColumn,
    Column,
    Items,
    Output,
    Part,
    Scalar,
    Tensor,
    Text,
    python_kind,
)


def load(part: Part, code: Code) -> Value:
    """The value that a part has in this row."""
    builder = code.builder
    if isinstance(part, Scalar):
        if part.kind is None:
            return code.never()
        return Number.of(part.kind, code.word(part.slot, REAL if is_float(part.kind) else WORD))
    if isinstance(part, Tensor):
        return arrays.captured(code, part)
    if isinstance(part, Items):
        return Group(part.form, tuple(load(each, code) for each in part.parts))
    if isinstance(part, ArrayColumn):
        row, items = code.word(ROW), arrays.captured(code, part.items)
        first, last = (
            builder.load(code.element(part.slot, WORD, n)) for n in (row, builder.add(row, WORD(1)))
        )
        shape = builder.sub(last, first), *items.shape[1:]
        return replace(items, data=arrays.part_at(code, items, [first]).data, shape=shape)
    return _cell(code, part) if isinstance(part, Column) else Known(part)


def _cell(code: Code, column: Column) -> Value:
    row = code.word(ROW)
    stored = arrays.read(
        code, column.kind, code.element(column.slot, arrays.stored(column.kind), row)
    )
    number = Number.of(python_kind(column.kind), stored.value)

    def checked() -> Value:
        null = code.test(code.builder.load(code.element(column.slot + 1, BYTE, row)), "!=", 0)
        return code.choose(null, lambda: NONE, lambda: number)

    return code.choose(code.test(code.word(column.slot + 1), "!=", 0), checked, lambda: number)


def append(code: Code, log: int, value: ir.Value) -> None:
    """Add a word to a log."""
    builder, count = code.builder, code.word(log + COUNT)
    code.shared.used.add(log)
    with builder.if_then(code.test(count, "<", code.word(log + CAPACITY)), likely=True):
        builder.store(value, code.element(log + DATA, value.type, count))
    builder.store(builder.add(count, WORD(1)), code.slot(log + COUNT))


def rewind(code: Code, log: int) -> None:
    """Drop what this row has added to a log."""
    before = code.builder.load(code.element(log + ENDS, WORD, code.word(ROW)))
    code.builder.store(before, code.slot(log + COUNT))


def _set(code: Code, output: Output, value: Value) -> None:
    builder, row = code.builder, code.word(ROW)
    valid = code.element(output.slot, BYTE, row)
    if output.listed:
        rewind(code, output.slot + 1)
    if isinstance(value, Number):
        present = builder.not_(code.has(value, NoneType))
        builder.store(builder.zext(present, BYTE), valid)
        with builder.if_then(present):
            if output.listed:
                code.never()
            else:
                address = code.element(output.slot + 1, arrays.stored(output.kind), row)
                arrays.write(
                    code, output.kind, address, replace(value, kinds=value.kinds - NONE.kinds)
                )
        return
    flat = isinstance(value, View) and value.ndim == 1
    if not (
        output.listed and (flat or (isinstance(value, Group) and value.form in ("tuple", "list")))
    ):
        raise Refusal(f"it gives {value.type} for the output {output.name!r}; change schema=")
    builder.store(BYTE(1), valid)
    with code.loops([sequences.length(code, value)]) as (place,):
        append(
            code, output.slot + 1, fit(code, sequences.item(code, value, place), output.kind).value
        )


def make_dict(code: Code, *entries: Value) -> Value:
    """A dict of keys and values in turn. A row may make one, which is kept in the outputs."""
    code.give_up(code.test(code.word(HAS_DICT), "!=", 0))
    code.builder.store(WORD(1), code.slot(HAS_DICT))
    for key, value in zip(entries[::2], entries[1::2], strict=True):
        set_entry(code, key, value)
    return Number.of(dict)


def set_entry(code: Code, key: Value, value: Value) -> None:
    """Set an entry of the row's dict."""
    if not (isinstance(key, Known) and isinstance(key.part, Text)):
        raise Refusal("only a dict of the outputs is compiled; look values up in an sf.HashTable")
    outputs = {output.name: output for output in code.shared.program.outputs}
    if key.part.text not in outputs:
        code.never()
        return
    _set(code, outputs[key.part.text], value)
    if isinstance(value, View):
        code.builder.store(WORD(1), code.slot(HOLDS_ARRAY))


def _has_the_outputs(code: Code, result: Value) -> bool:
    """Whether a result is a tuple of the declared outputs, and not the only one's array."""
    program = code.shared.program
    if not (program.ordered and isinstance(result, Group) and result.form == "tuple"):
        return False
    if len(result.parts) != len(program.outputs):
        return False
    return not (program.bare and program.outputs[0].listed and isinstance(result.parts[0], Number))


def finish(code: Code, result: Value) -> Value:
    """Take the function's result."""
    builder, program = code.builder, code.shared.program
    is_dict = code.has(result, dict) if isinstance(result, Number) else BIT(0)
    with builder.if_then(builder.not_(is_dict)):
        code.give_up(code.test(code.word(HAS_DICT), "!=", 0))
        if isinstance(result, Number):
            result = replace(result, kinds=result.kinds - {dict})
        if _has_the_outputs(code, result):
            assert isinstance(result, Group)
            for output, value in zip(program.outputs, result.parts, strict=True):
                _set(code, output, value)
        elif program.bare:
            _set(code, program.outputs[0], result)
        elif isinstance(result, Number):
            code.require(code.has(result, NoneType))
        else:
            raise Refusal(f"it returns {result.type}; return the outputs as a dict or a tuple")
    for output in (output for output in program.outputs if not output.nullable):
        valid = builder.load(code.element(output.slot, BYTE, code.word(ROW)))
        code.require(code.test(valid, "!=", 0))
    return NONE
