"""How an update makes its rows, and what to say if the work that is there was made otherwise."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping

from pyspark.sql.types import StructType

from sparkflow.errors import BadValueError
from sparkflow.files.outputs.pieces import Recipe
from sparkflow.files.stores.locating import Location
from sparkflow.resources.checkpoint import entries
from sparkflow.tasks.maps.step import Step
from sparkflow.verbs.updating.code import code_of
from sparkflow.verbs.writing.columns import Columns, Folder
from sparkflow.verbs.writing.maps import Maps
from sparkflow.verbs.writing.state import State

_VERSION, _ZONE = "version", "the session's time zone"  # which are stored as text, and shown
_PLURALS = ("the contents ", "the filters ", "the input's columns")
_SHOWN, _LONGEST = 6, 400  # differences in a message, and characters of one's text


def recipe_of(
    maps: Maps, columns: Columns, state: State, identity: Mapping[str, str], version: str
) -> Recipe:
    """The recipe of a write whose input has this identity."""
    form = {
        "the output's schema": _schema(columns.rows),
        "partition_by": repr(list(columns.rows.format.dataset([]).partition_by)),
        "the quarantine's schema": _schema(columns.quarantine),
        **identity,
    }
    if columns.delta:
        form["the output's format"] = "delta"
    if columns.profile:
        form["profile=True"] = "given"
    for keyword, resource in state.resources.items():
        spec = resource.spec
        kind = {"kind": spec.kind, "merge": spec.layout.rule.stored}
        form[f"the state {keyword!r}"] = _text(kind | entries.codec(spec.kind).form(spec))
    code = code_of(maps.replays, state.resources) | {_VERSION: version}
    steps = [replay.task.step for replay in maps.replays]
    for number, step in enumerate(steps, 1):
        code[f"how map {number} calls its function"] = _digest(_calling(step))
    folders = filter(None, [columns.rows, columns.quarantine])
    if metadata := [f["metadata"] for each in folders for f in each.format.schema["fields"]]:
        code["the metadata of the columns"] = _digest(list(filter(None, metadata)))
    fed = (replay.frame.type_name(n) for replay in maps.replays for n in replay.columns)
    made = (str(field.type) for step in steps for field in step.outputs)
    rows = columns.rows.format
    keys = (rows.schema["fields"][place]["type"] for place in rows.partition_by)
    if any("timestamp" in kind for kind in (*fed, *made, *keys)):
        code[_ZONE] = maps.source.zone
    return Recipe(form, code)


def _schema(folder: Folder | None) -> str:
    fields = StructType.fromJson(folder.format.schema).fields if folder else []
    return ", ".join(f"{each.name!r} {each.dataType.simpleString()}" for each in fields) or "none"


def _calling(step: Step) -> list[object]:
    """What decides a function's arguments, and what becomes of its results."""
    taken = [[each.keyword, each.name, each.form] for each in step.inputs.parameters]
    made = [[field.name, str(field.type)] for field in step.outputs]
    return [step.call_rows == 1, taken, step.inputs.nulls, step.trim, made]


def _text(data: object) -> str:
    return json.dumps(data, sort_keys=True)


def _digest(data: object) -> str:
    return hashlib.sha256(_text(data).encode()).hexdigest()[:16]


def require_same(own: Recipe, others: Iterable[Recipe], place: Location, *, keep: bool) -> None:
    """Raise if work was made in another way. To `keep` it, only the form has to be the same."""
    others = list({other.id: other for other in others if other.id != own.id}.values())
    form = [found for other in others for found in _differences(other.form, own.form, own.form)]
    code = [found for o in others for found in _differences(o.code, own.code, (_VERSION, _ZONE))]
    if not (form or (code and not keep)):
        return
    found = list(dict.fromkeys(form if keep else form + code))
    more = f"; and {len(found) - _SHOWN} more" if len(found) > _SHOWN else ""
    or_keep = (
        ". changed='keep' cannot put such different work in one output"
        if form
        else ", or changed='keep' to keep it and go on with the rest"
    )
    raise BadValueError(
        f"{place} has work that was made in another way: {'; '.join(found[:_SHOWN])}{more}. "
        f"Pass changed='redo' to do that work again{or_keep}"
    )


def _differences(old: Mapping[str, str], new: Mapping[str, str], shown: Iterable[str]) -> list[str]:
    changed, others = [], []
    for name in {**new, **old}:
        be, was, has = (
            ("are", "were", "have") if name.startswith(_PLURALS) else ("is", "was", "has")
        )
        if name not in old or name not in new:
            others.append(f"{name} {be} {'new' if name in new else 'no longer used'}")
        elif old[name] != new[name]:
            how = f"{was} {_short(old[name], new[name])}, and {be} {_short(new[name], old[name])}"
            changed.append(f"{name} {how if name in shown else f'{has} changed'}")
    return changed + others


def _short(text: str, other: str) -> str:
    """A long text is shown from just before its first difference from another."""
    if len(text) <= _LONGEST:
        return text
    same = next((n for n, (a, b) in enumerate(zip(text, other, strict=False)) if a != b), None)
    start = max((min(len(text), len(other)) if same is None else same) - _LONGEST // 8, 0)
    end = start + _LONGEST // 2
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))
