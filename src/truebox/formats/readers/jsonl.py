"""truebox's own JSON Lines: a record for each image or frame."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from truebox.errors import BadInput
from truebox.formats.pairing import Key
from truebox.formats.readers.base import INTERRUPTED, Contents, Entry, Row
from truebox.formats.text import json_values, read_text
from truebox.formats.values import four_numbers, integer, items, located, member, number, string

FORMAT = "truebox JSONL"
SUFFIX = ".jsonl"


def recognises(head: str) -> bool:
    return head.startswith(("{", "[")) and '"detections"' in head


def read(path: Path, names: tuple[str, ...]) -> Contents:
    records = json_values(read_text(path), path, INTERRUPTED)
    if len(records) == 1 and isinstance(records[0], list):
        records = records[0]
    if not records:
        raise BadInput(f"{path} is empty.", INTERRUPTED)
    entries = []
    for place, record in enumerate(records, 1):
        with located(f"{path}, record {place}"):
            entries.append(_entry(record))
    return Contents(entries, lists_empty=True)


def _entry(record: Any) -> Entry:
    source = string(member(record, "source"), "`source`")
    entry = Entry(Key(source, None if record.get("frame") is None else integer(record["frame"], "`frame`")))
    if record.get("error"):
        entry.error = str(record["error"])
        return entry
    if record.get("width") is not None and record.get("height") is not None:
        entry.size = integer(record["height"], "`height`"), integer(record["width"], "`width`")
    if record.get("timestamp") is not None:
        entry.timestamp = number(record["timestamp"], "`timestamp`")
    entry.rows = [_row(detection) for detection in items(member(record, "detections"), "`detections`")]
    return entry


def _row(detection: Any) -> Row:
    box = four_numbers(member(detection, "box"), "`box`")
    score = number(detection["score"], "`score`") if "score" in detection else None
    name = None if detection.get("class_name") is None else string(detection["class_name"], "`class_name`")
    class_id = None if name and "class_id" not in detection else integer(member(detection, "class_id"), "`class_id`")
    mask = detection.get("mask")
    if mask is not None:
        member(mask, "counts")
    return Row(box, score, class_id, name, mask)
