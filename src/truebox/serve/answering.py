"""Encoded images in, answers out. This runs beside the model: in the server's worker, or in Triton's Python backend."""

from __future__ import annotations

import binascii
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from truebox.detections import Result
from truebox.errors import BadInput, Spoilt
from truebox.formats import rle
from truebox.formats.records import record
from truebox.media.images import picture_size
from truebox.media.limits import TooLarge
from truebox.media.sources import Item
from truebox.pipeline.pipeline import Pipeline
from truebox.pipeline.subject import Settings
from truebox.serve.limits import Refusal
from truebox.serve.protocol import Rows

_BASE64 = re.compile(rb"(?!P[1-6]\s)[A-Za-z0-9+/=\r\n]+")  # a plain-text PNM is the one image that could match
_GREY = 114


class Question(NamedTuple):
    """With a `source`, the answer is the record that `run` would write under that name. Without, it is `Rows`."""

    image: bytes
    source: str | None = None


Answer: TypeAlias = bytes | Rows | Refusal


class Answerer:
    """Threads may share one. Whatever is wrong with an image, it alone is refused."""

    def __init__(self, pipeline: Pipeline, settings: Settings, most_pixels: int) -> None:
        self.pipeline, self._settings, self._most_pixels = pipeline, settings, most_pixels
        self._blank = Item("", "", np.full((480, 640, 3), _GREY, np.uint8))
        self._took_blank = False
        self._spoilt: str | None = None

    def warm_up(self) -> None:
        """Runtimes compile on first use. That is done now, so that neither its wait nor its failure is a client's."""
        self.pipeline.warm_up(self._blank, self._settings)
        self._took_blank = not self.pipeline.one(self._blank, self._settings).error

    def lasting_fault(self) -> str | None:
        """Why the model now fails on an image that it once took, as it does after a device is lost."""
        if self._spoilt:
            return self._spoilt
        return self.pipeline.one(self._blank, self._settings).error if self._took_blank else None

    def __call__(self, questions: Sequence[Question]) -> list[Answer]:
        admitted = [self._admit(question.image) for question in questions]
        results = iter(self._detect([item for item in admitted if isinstance(item, Item)]))
        return [
            _answer(question, next(results)) if isinstance(item, Item) else item
            for question, item in zip(questions, admitted, strict=True)
        ]

    def _admit(self, image: bytes) -> Item | Refusal:
        if _BASE64.fullmatch(image):
            with suppress(binascii.Error):
                image = binascii.a2b_base64(image) or image
        limit = f"over the limit of {self._most_pixels:,} pixels. Shrink it or cut it into tiles."
        try:
            width, height = picture_size(image)
        except TooLarge:
            return Refusal(413, f"The image is {limit}")
        except BadInput as error:
            return Refusal(400, str(error))
        if width * height > self._most_pixels:
            return Refusal(413, f"The image is {width}x{height}, {limit}")
        return Item("", "", image)

    def _detect(self, items: list[Item]) -> list[Result | Refusal]:
        try:
            return list(self.pipeline.several(items, self._settings))
        except Exception as error:
            if isinstance(error, Spoilt):
                self._spoilt = error.message
            if len(items) == 1:
                return [Refusal(500, f"The model failed on this image: {str(error) or type(error).__name__}")]
        return [result for item in items for result in self._detect([item])]


def _answer(question: Question, result: Result | Refusal) -> Answer:
    if isinstance(result, Refusal):
        return result
    if result.error and result.width is None:  # it was never decoded
        return Refusal(400, result.error)
    if result.error:
        return Refusal(500, f"The model failed on this image: {result.error}")
    if question.source is not None:
        return json.dumps(record(replace(result, source=question.source))).encode() + b"\n"
    found = result.detections
    masks = [] if found.masks is None else [rle.encode(found.masks, index) for index in range(len(found))]
    return Rows(
        found.boxes.astype("<f4").tobytes(),
        found.scores.astype("<f4").tobytes(),
        found.class_ids.astype("<i8").tobytes(),
        [json.dumps(mask).encode() for mask in masks],
    )
