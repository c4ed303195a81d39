"""The files that a job reads, which no output may replace and which a resumed run must find unchanged."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from truebox.bundle.manifest import MANIFEST, is_bundle
from truebox.errors import BadInput
from truebox.families.side_files import PADDLE_FILES, PROCESSOR_FILE, SideFiles
from truebox.formats import journal
from truebox.frameworks.sources import is_source
from truebox.media.sources import expand
from truebox.outputs.guard import files_in
from truebox.outputs.kinds import BUNDLE, RECEIPT
from truebox.outputs.locks import hidden_beside
from truebox.overrides import Overrides, Written
from truebox.subjects.resolve import parse
from truebox.targets import owner_of

_SIDE_FILES = (*PADDLE_FILES, PROCESSOR_FILE, "config.json")


def inputs_of(subjects: Iterable[Written], overrides: Overrides, images: Any = (), *others: Path | None) -> list[Path]:
    """Every file of the subjects, the flags and the images. Give an iterator of images to `rereadable` first."""
    files = [file for subject in subjects for file in (*model_files(subject), *side_files(subject))]
    named = [value for value in (*vars(overrides).values(), *others) if isinstance(value, Path)]
    files += [file for path in named for file in (model_files(path) if path.is_dir() else [path])]
    with suppress(BadInput):  # the job lists the images too, and fails there before it writes anything
        files += [item.content for item in expand(images) if isinstance(item.content, Path)]
    return files


def rereadable(images: Any) -> Any:
    """`images` in a form that can be gone through twice. Arrays are copied, since a camera loop refills its buffer."""
    if not isinstance(images, Iterator):
        return images
    return [image.copy() if isinstance(image, np.ndarray) else image for image in images]


def model_files(subject: Written) -> list[Path]:
    """The subject's own file, then those that hold its weights; or all the files of a subject that is a folder."""
    path = parse(os.fspath(subject))[0]
    if not path.exists():
        path = Path(re.sub(r"(?<=\.py):\w+$", "", str(path)))
    if is_bundle(path):
        return [path / name for name in dict.fromkeys((MANIFEST, *BUNDLE.recognise(path))) if (path / name).is_file()]
    if path.is_dir():
        in_framework = is_source(str(path))
        return [file for file in files_in(path) if _is_read(file, path, in_framework)]
    beside = [f"{path.stem}.bin", f"{path.name}.data"]
    if path.suffix in (".pdmodel", ".pdiparams", ".json"):
        beside += [f"{path.stem}{suffix}" for suffix in (".pdmodel", ".pdiparams", ".json")]
    if path.suffix.lower() == ".onnx" and path.is_file():
        beside += _external_data(path)
    return [file for file in dict.fromkeys((path, *(path.parent / name for name in beside))) if file.is_file()]


def side_files(subject: Written) -> list[Path]:
    """The configuration files beside a model, from which its recipe may come."""
    path = parse(os.fspath(subject))[0]
    if not path.is_file():
        return []
    record = owner.side_files(path) if (owner := owner_of(path)) else []
    return list(filter(None, map(SideFiles(path).find, (*_SIDE_FILES, *record))))


def _is_read(file: Path, folder: Path, in_framework: bool) -> bool:
    """Not hidden files, such as those of git, nor outputs that are kept in the folder, such as its ONNX export."""
    if any(part.startswith(".") for part in file.relative_to(folder).parts):
        return False
    if in_framework and file.name.endswith((".onnx", ".onnx.data", ".html")):
        return False
    return file.is_file() and not any(hidden_beside(file, record).is_file() for record in (RECEIPT, journal.SUFFIX))


def _external_data(model: Path) -> list[str]:
    with suppress(OSError, ValueError), model.open("rb") as file:
        if mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ).find(b"location") < 0:
            return []  # saves `run` the import of onnx
    import onnx
    from google.protobuf.message import DecodeError
    from onnx.external_data_helper import _get_all_tensors

    with suppress(OSError, DecodeError):  # reading the model says what is wrong with it
        tensors = _get_all_tensors(onnx.load(model, format="protobuf", load_external_data=False))
        return sorted({entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"})
    return []
