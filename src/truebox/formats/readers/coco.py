"""COCO results: one list of detections. A whole COCO dataset file, with or without scores, is read too."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np

from truebox.coco import CATEGORY_IDS
from truebox.formats import rle
from truebox.formats.classes import is_coco
from truebox.formats.pairing import Key
from truebox.formats.readers.base import INTERRUPTED, Contents, Entry, Row
from truebox.formats.text import parse_json, read_text
from truebox.formats.values import Box, four_numbers, from_top_left, integer, items, located, member, number, string
from truebox.tensors import Array

FORMAT = "COCO results"
SUFFIX = ".json"


def recognises(head: str) -> bool:
    if head.startswith("["):
        return '"image_id"' in head or re.fullmatch(r"\[\s*\]\s*", head) is not None
    return head.startswith("{") and ('"annotations"' in head or ('"images"' in head and '"file_name"' in head))


def read(path: Path, names: tuple[str, ...]) -> Contents:
    document = parse_json(read_text(path), path, INTERRUPTED)
    listed: dict[str, Entry] = {}
    categories: dict[int, str] = {}
    with located(str(path)):
        if isinstance(document, dict):
            listed = {image: Entry(key) for image, key in image_keys(document.get("images", [])).items()}
            categories = category_names(document.get("categories", []))
            document = member(document, "annotations")
        detections = items(document, "the results")
    entries = {entry.key: entry for entry in listed.values()}
    for place, detection in enumerate(detections, 1):
        with located(f"{path}, detection {place}"):
            image = image_id(member(detection, "image_id"))
            key = listed[image].key if image in listed else _key(detection, image)
            entries.setdefault(key, Entry(key)).rows.append(_row(detection, categories))
    contents = Contents(list(entries.values()), lists_empty=bool(listed))
    _to_class_ids(contents, names)
    return contents


def image_id(value: Any) -> str:
    """An id in a form that is the same for 42, 42.0 and "42"."""
    return string(integer(value, "an image's id") if isinstance(value, float) else value, "an image's id")


def image_keys(images: Any) -> dict[str, Key]:
    keys: dict[str, Key] = {}
    for image in items(images, "`images`"):
        identity = image_id(member(image, "id"))
        key = _key(image, identity)
        if keys.setdefault(identity, key) != key:
            raise ValueError(f"{keys[identity].label!r} and {key.label!r} both have the id {identity}")
    return keys


def category_names(categories: Any) -> dict[int, str]:
    found: dict[int, str] = {}
    for category in items(categories, "`categories`"):
        identity = integer(member(category, "id"), "a category's id")
        name = string(category.get("name") or "", "a category's name")
        if found.setdefault(identity, name) != name:
            raise ValueError(f"the categories {found[identity]!r} and {name!r} both have the id {identity}")
    return found


def shape(detection: Any) -> tuple[Box, dict[str, Any] | list[Array] | None]:
    """The corners and the mask. With no `bbox`, the box is the mask's bounds."""
    mask = detection.get("segmentation") or None
    if mask is not None and not isinstance(mask, dict):
        rings = items(mask, "`segmentation`")
        rings = rings if isinstance(rings[0], list) else [rings]
        flat = [[number(value, "a polygon's point") for value in items(ring, "a polygon")] for ring in rings]
        if any(len(ring) % 2 for ring in flat):
            raise ValueError("a polygon has an x without a y")
        mask = [np.array(ring).reshape(-1, 2) for ring in flat if len(ring) >= 6] or None
    if detection.get("bbox") or mask is None:
        return from_top_left(*four_numbers(member(detection, "bbox"), "`bbox`")), mask
    if isinstance(mask, dict):
        rle.parse(mask)
        crop = rle.decode(mask)
        return from_top_left(crop.x, crop.y, crop.shape[1], crop.shape[0]), mask
    points = np.concatenate(mask)
    return (*points.min(axis=0).tolist(), *points.max(axis=0).tolist()), mask


def _key(item: dict[str, Any], identity: str) -> Key:
    frame = None if item.get("frame") is None else integer(item["frame"], "`frame`")
    return Key(string(item.get("file_name") or identity, "`file_name`"), frame)


def _row(detection: Any, categories: dict[int, str]) -> Row:
    box, mask = shape(detection)
    score = number(detection["score"], "`score`") if "score" in detection else None
    category = integer(member(detection, "category_id"), "`category_id`")
    name = categories.get(category)
    return Row(box, score, None if name else category, name or None, mask)


def _to_class_ids(contents: Contents, names: tuple[str, ...]) -> None:
    used = {row.class_id for entry in contents.entries for row in entry.rows if row.class_id is not None}
    if not used or not is_coco(names):
        return
    if strays := used - set(CATEGORY_IDS):
        contents.notes.append(f"Category ids were read as plain class ids, because COCO has no category {min(strays)}.")
        return
    contents.notes.append("Category ids were read as COCO's, 1 to 90, and mapped to class ids 0 to 79.")
    class_ids: dict[int | None, int] = {category: index for index, category in enumerate(CATEGORY_IDS)}
    for entry in contents.entries:
        entry.rows = [row._replace(class_id=class_ids.get(row.class_id)) for row in entry.rows]
