"""Whatever a file holds, a parser returns a result or raises BadInput."""

import copy
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from truebox.coco import NAMES
from truebox.errors import BadInput
from truebox.formats.annotations import read_annotations
from truebox.formats.documents import read_document
from truebox.formats.labels import read_labels
from truebox.formats.pairing import ImageInfo
from truebox.formats.saved import read_results
from truebox.measure.average_precision import average_precision
from truebox.recipe import Recipe

IMAGES = [ImageInfo("1.jpg", None, 12, 10)]
RLE = {"size": [10, 12], "counts": "Z146000`1"}
OBJECT = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5, "segmentation": RLE}
POLYGON = {"image_id": 1, "category_id": 1, "segmentation": [[1, 1, 5, 1, 5, 5]], "score": 1, "iscrowd": 0, "area": 8}
DATASET = {
    "images": [{"id": 1, "file_name": "1.jpg", "width": 12, "height": 10}],
    "annotations": [OBJECT, POLYGON],
    "categories": [{"id": 1, "name": "person"}],
}
DETECTION = {"box": [1, 2, 3, 4], "score": 0.5, "class_id": 0, "class_name": "person", "mask": RLE}
PADDLE = {"cls_id": 0, "label": "person", "score": 0.5, "coordinate": [1, 2, 3, 4]}
COLUMNS = {"tensor": "out"}
RECIPE = {
    "family": "x",
    "preprocessing": {"tensor": "images", "size": [8, 8]},
    "decoding": {"kind": "dense", "classes": 1, "boxes": COLUMNS, "class_scores": COLUMNS},
}


def results(path):
    return read_results(path, IMAGES, names=NAMES).results


def scored(path):
    annotations = read_annotations(path, IMAGES, NAMES)
    (found := path.parent / "found.json").write_text(json.dumps([OBJECT]))
    return average_precision(annotations, results(found), "mask" if annotations.has_masks else "box")


def recipe(path):
    return read_document(path, Recipe)


SAMPLES = [
    (results, "r.jsonl", {"source": "1.jpg", "frame": None, "width": 12, "height": 10, "detections": [DETECTION]}),
    (results, "r.json", [OBJECT, POLYGON]),
    (results, "r.json", DATASET),
    (results, "r.json", {"input_path": "1.jpg", "boxes": [PADDLE], "masks": [[[1, 0], [1, 1]]]}),
    (results, "r.csv", "image,frame,class,score,x1,y1,x2,y2\n1.jpg,,person,0.5,1,2,3,4\n"),
    (results, "r/1.txt", "0 0.5 0.5 0.1 0.1 0.9\n1 0.1 0.1 0.5 0.1 0.5 0.5 0.9\n"),
    (results, "r/00_000_000000.txt", "car 0.0 0 0.0 1 2 3 4 0 0 0 0 0 0 0 0.5\n" * 2),
    (scored, "a.json", DATASET),
    (scored, "a/1.txt", "0 0.1 0.1 0.5 0.1 0.5 0.5\n"),
    (scored, "a.yaml", {"path": ".", "val": ["images"], "nc": 1, "names": {"0": "person"}}),
    (read_labels, "l.txt", "0 cat\n1 dog\n"),
    (read_labels, "l.yaml", "nc: 2\nnames:\n  0: cat\n  1: dog\n"),
    (read_labels, "l.json", {"categories": DATASET["categories"]}),
    (recipe, "r.yaml", RECIPE),
    (recipe, "r.json", RECIPE),
]
awkward = st.sampled_from(
    [*"\"',;\n\t []{}-#:*&!%\0²", "", "nan", "-inf", "1e999", "1e300", "9" * 30, "9" * 5000, "!!int ", "[" * 2000]
)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | awkward
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(awkward, inner), max_leaves=5
)


def places(value):
    if isinstance(value, list | dict):
        for key in range(len(value)) if isinstance(value, list) else value:
            yield value, key
            yield from places(value[key])


def damaged(draw, sample):
    if not isinstance(sample, str) and draw(st.integers(0, 3)):
        sample = copy.deepcopy(sample)
        every = list(places(sample))
        parent, key = every[draw(st.integers(0, len(every) - 1))]
        if draw(st.integers(0, 4)):
            parent[key] = draw(values)
        else:
            del parent[key]
        return json.dumps(sample).encode()
    data = (sample if isinstance(sample, str) else json.dumps(sample)).encode()
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(awkward.map(str.encode) | st.binary(max_size=2)) + data[at + draw(st.integers(0, 5)) :]
    return data


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("parse", "name", "sample"), SAMPLES)
@given(source=st.data())
def test_a_damaged_file_is_read_or_refused(parse, name, sample, source):
    with tempfile.TemporaryDirectory() as folder:
        for file, data in ("labels/1.txt", b"0 .5 .5 .1 .1"), (name, damaged(source.draw, sample)):
            Path(folder, file).parent.mkdir(exist_ok=True)
            Path(folder, file).write_bytes(data)
        try:
            assert parse(Path(folder, Path(name).parts[0]))
        except BadInput as error:
            assert folder in error.message
            assert error.hint
