"""Every form of every family, as a graph that sees one object: `BOX` on the canvas, in the last class, at 0.9."""

from dataclasses import dataclass

import numpy as np

from tests.families.graphs import graph

BOX = np.array([28, 22, 60, 50], np.float32)
CENTRED = np.array([44, 36, 32, 28], np.float32)
SCORE = 0.9
FORMS = {}


def logit(p):
    return np.log(p / (1 - p))


@dataclass
class Maker:
    height: int = 128
    width: int = 192
    classes: int = 3
    dtype: str = "float32"
    free: bool = False
    backwards: bool = False

    @property
    def last(self):
        return self.classes - 1

    @property
    def frame(self):
        return np.array([self.width, self.height] * 2, np.float32)

    def grid(self, stride):
        return -(-self.height // stride), -(-self.width // stride)

    def cells(self, strides=(8, 16, 32)):
        return sum(np.prod(self.grid(stride)) for stride in strides)

    def scores(self, best=SCORE, rest=0.0):
        return [rest] * self.last + [best]

    def rows(self, count, row, background=()):
        """`row` at index 7, among rows that score nothing."""
        table = np.zeros((1, count, len(row)), np.float32)
        table[..., : len(background)] = background
        table[0, 7] = row
        return table

    def mask(self, stride=4):
        """Logits that are positive left of the box's middle."""
        height, width = self.grid(stride)
        return np.tile(44 - (np.arange(width, dtype=np.float32) + 0.5) * stride, (height, 1))

    def prototypes(self):
        maps = np.zeros((1, 32, *self.grid(4)), np.float32)
        maps[0, 5] = -self.mask()
        return maps

    def graph(self, outputs, chw=False, **more):
        outputs = {k: v.astype(self.dtype) if v is not None and v.dtype.kind == "f" else v for k, v in outputs.items()}
        shape = ["b", 3, "h", "w"] if self.free else [1, 3, self.height, self.width]
        metadata = {"imgsz": str([self.height, self.width]), **more.pop("metadata", {})}
        outputs = dict(reversed(outputs.items())) if self.backwards else outputs
        return graph(outputs, shape[chw:], dtype=self.dtype, metadata=metadata, **more)


def form(family, *variants):
    def register(make):
        for variant in variants or [""]:
            FORMS[f"{make.__name__} {variant}".strip()] = family, lambda m, v=variant: make(m, v)
        return make

    return register


MIX = [0] * 5 + [-2] + [0] * 26
SMALL = (90, 70, 10, 10)


@form("yolov5", "decoded", "p6", "seg", "with-heads")
def yolov5(m, variant):
    row = [*CENTRED, 0.95, *m.scores(SCORE / 0.95), *(MIX if variant == "seg" else [])]
    table = m.rows(3 * m.cells((8, 16, 32, 64) if variant == "p6" else (8, 16, 32)), row, SMALL)
    table[0, 9] = [*(CENTRED + 1), 0.5, *row[5:]]  # for NMS to remove
    more = {"seg": {"protos": m.prototypes()}, "with-heads": raw_heads(m, "5d")}
    return m.graph({"output0": table, **more.get(variant, {})})


def raw_heads(m, variant):
    heads = {}
    for stride in (8, 16, 32, 64) if variant == "p6" else (8, 16, 32):
        mix = MIX if variant == "seg" else []
        head = np.full((1, 3, *m.grid(stride), 5 + m.classes + len(mix)), -9, np.float32)
        if stride == 8:
            anchor = (44, 40) if variant == "p6" else (16, 30)
            box = logit(np.array([0.5, 0.5, *np.sqrt(CENTRED[2:] / anchor) / 2]))
            head[0, 1, 4, 5] = [*box, logit(0.95), *m.scores(logit(SCORE / 0.95), -9), *mix]
        if variant == "activated":
            head = 1 / (1 + np.exp(-head))
        if variant == "nchw":
            head = head.transpose(0, 1, 4, 2, 3).reshape(1, -1, *m.grid(stride))
        if variant == "nhwc":
            head = head.transpose(0, 2, 3, 1, 4).reshape(1, *m.grid(stride), -1)
        heads[f"head{stride}"] = head
    return heads


@form("yolov5", "5d", "nchw", "nhwc", "p6", "activated", "seg")
def yolov5_heads(m, variant):
    return m.graph(raw_heads(m, variant) | ({"protos": m.prototypes()} if variant == "seg" else {}))


@form("yolox", "raw", "decoded")
def yolox(m, variant):
    scores = [0.95, *m.scores(SCORE / 0.95)]
    if variant == "decoded":
        return m.graph({"output": m.rows(m.cells(), [*CENTRED, *scores], SMALL)}, marks=["Exp"])
    table = np.zeros((1, m.cells(), 5 + m.classes), np.float32)
    table[0, m.cells([8]) + 2 * m.grid(16)[1] + 2] = [0.75, 0.25, *np.log(CENTRED[2:] / 16), *scores]
    return m.graph({"output": table})


@form("yolov8", "", "seg", "transposed")
def yolov8(m, variant):
    table = m.rows(m.cells(), [*CENTRED, *m.scores(), *(MIX if variant == "seg" else [])], SMALL)
    outputs = {"output0": table if variant == "transposed" else table.transpose(0, 2, 1)}
    return m.graph(outputs | ({"output1": m.prototypes()} if variant == "seg" else {}), marks=["Softmax"])


@form("yolo-end-to-end", "topk", "nms", "seg", "v7")
def end_to_end(m, variant):
    if variant == "v7":
        return m.graph({"output": np.array([[0, *BOX, m.last, SCORE]])}, marks=["NonMaxSuppression"])
    outputs = {"output0": m.rows(300, [*BOX, SCORE, m.last, *(MIX if variant == "seg" else [])])}
    outputs |= {"output1": m.prototypes()} if variant == "seg" else {}
    return m.graph(outputs, marks=["NonMaxSuppression" if variant == "nms" else "TopK"])


@form("deepstream", "rows", "anchored", "three", "detr")
def deepstream(m, variant):
    if variant == "detr":
        return m.graph({"output": m.rows(300, [*BOX, SCORE, m.last], BOX)}, marks=["GridSample", "TopK"])
    if variant == "three":
        table = m.rows(m.cells(), [*CENTRED, SCORE, m.last], SMALL)
        return m.graph({"boxes": table[..., :4], "scores": table[..., 4:5], "classes": table[..., 5:]})
    table = m.rows(m.cells() * (3 if variant == "anchored" else 1), [*BOX, SCORE, m.last], (70, 70, 90, 90))
    table[0, 9] = [*(BOX + 1), 0.5, m.last]
    return m.graph({"output": table})


@form("efficient-nms", "centres", "corners", "logits", "imitated")
def efficient_nms(m, variant):
    if variant == "imitated":
        table = m.rows(100, [*BOX, SCORE, m.last])
        table[0, 8] = [*SMALL[2:], *SMALL[:2], 0.99, 0]  # beyond the count
        count, classes = np.array([[8]], np.int32), table[..., 5].astype(np.int32)
        return m.graph({"n": count, "b": table[..., :4], "s": table[..., 4], "c": classes})
    scores = m.scores(logit(SCORE), -9) if variant == "logits" else m.scores()
    background = [*BOX, *[-9 * (variant == "logits")] * m.classes]
    table = m.rows(m.cells(), [*(BOX if variant == "corners" else CENTRED), *scores], background).astype(m.dtype)
    attributes = (
        f"box_coding={int(variant != 'corners')}, score_activation={int(variant == 'logits')}, max_output_boxes=99"
    )
    return m.graph(
        dict.fromkeys(["n", "b", "s", "c"]),
        constants={"boxes": table[..., :4], "scores": table[..., 4:]},
        nodes=f"n, b, s, c = TRT.EfficientNMS_TRT<{attributes}, iou_threshold=0.65>(boxes, scores)",
    )


@form("rtdetr")
def rtdetr(m, _):
    table = m.rows(300, [*(BOX / m.frame), SCORE, m.last])
    return m.graph(
        {"labels": table[..., 5].astype(np.int64), "boxes": None, "scores": table[..., 4]},
        sides={"orig_target_sizes": ("int64", [1, 2])},
        constants={"unit": table[..., :4]},
        nodes="wh = Cast<to=1>(orig_target_sizes) frame = Concat<axis=1>(wh, wh) boxes = Mul(unit, frame)",
    )


def queries(m, softmax=False):
    logits = [*m.scores(np.log(9), -20), 0] if softmax else m.scores(logit(SCORE), -9)
    background = [0.5, 0.5, 0.1, 0.1, *[-9] * m.classes, *[5] * softmax]
    table = m.rows(100, [*(CENTRED / m.frame), *logits], background)
    return table[..., :4], table[..., 4:]


@form("hf-detr", "softmax", "pixel-mask", "sigmoid")
def hugging_face(m, variant):
    boxes, logits = queries(m, variant != "sigmoid")
    sides = {"pixel_mask": ("int64", [1, "h", "w"])} if variant == "pixel-mask" else {}
    marks = ["GridSample"] * (variant == "sigmoid")
    return m.graph({"logits": logits, "pred_boxes": boxes}, image="pixel_values", sides=sides, marks=marks)


@form("rfdetr", "", "seg")
def rfdetr(m, variant):
    boxes, logits = queries(m)
    masks = np.full((1, 100, *m.grid(4)), -5, np.float32)
    masks[0, 7] = m.mask()
    return m.graph({"dets": boxes, "labels": logits} | ({"masks": masks} if variant else {}), image="input")


@form("ultralytics-rtdetr", "listed", "dense")
def ultralytics_rtdetr(m, variant):
    row = [*(CENTRED / m.frame), *([SCORE, m.last] if variant == "listed" else m.scores())]
    return m.graph({"output0": m.rows(300, row)}, marks=["GridSample"])


PADDLE_SIDES = {"im_shape": ("float32", [1, 2]), "scale_factor": ("float32", [1, 2])}
UNSCALE = """
    order = Constant<value_ints=[1,0,1,0]>() by = Gather<axis=1>(scale_factor, order) boxes = Div(corners, by)
"""
FULL_MASKS = """
    hw = Div(im_shape, scale_factor) rounded = Round(hw) whole = Cast<to=7>(rounded)
    lead = Constant<value=int64[1,2] {1,100}>() both = Concat<axis=1>(lead, whole) sizes = Squeeze(both)
    large = Resize<mode="linear">(small, , , sizes) likely = Sigmoid(large) half = Constant<value_float=0.5>()
    alias = Identity(likely) inside = Greater(alias, half) ones = Cast<to=1>(inside)
    any = Constant<value_ints=[-1]>() last = Shape<start=2>(ones) stack = Concat<axis=0>(any, last)
    flat = Reshape(ones, stack) masks = Cast<to=6>(flat)
"""


def paddle_rows(m, sides, marks=(), masks=""):
    table = m.rows(100, [m.last, SCORE, *BOX], (-1, 1))[0]
    small = np.full((1, 100, *m.grid(4)), -5, np.float32)
    small[0, 7] = m.mask()
    return m.graph(
        {"rows": None, "count": np.array([100], np.int32)} | ({"masks": None} if masks else {}),
        image="image",
        sides={name: PADDLE_SIDES[name] for name in sides},
        marks=marks,
        constants={"head": table[:, :2], "corners": table[:, 2:], "small": small},
        nodes=f"{UNSCALE} rows = Concat<axis=1>(head, boxes) {masks}",
    )


@form("paddle-detr", "", "seg", "uncut-seg")
def paddle_detr(m, variant):
    masks = {"": "", "seg": FULL_MASKS, "uncut-seg": FULL_MASKS.replace("=0.5", "=0.5001")}[variant]
    return paddle_rows(m, PADDLE_SIDES, masks=masks)


@form("ppyoloe", "whole", "no-nms", "no-post")
def ppyoloe(m, variant):
    if variant == "whole":
        return paddle_rows(m, ["scale_factor"], ["NonMaxSuppression"])
    table = m.rows(m.cells(), [*BOX, *m.scores()], (70, 70, 90, 90))
    if variant == "no-post":
        return m.graph({"out": table}, image="image")
    return m.graph(
        {"boxes": None, "scores": table[..., 4:].transpose(0, 2, 1)},
        image="image",
        sides={"scale_factor": PADDLE_SIDES["scale_factor"]},
        constants={"corners": table[..., :4]},
        nodes=UNSCALE,
    )


@form("picodet", "whole", "no-nms", "no-nms-unpruned", "raw")
def picodet(m, variant):
    if variant == "whole":
        return paddle_rows(m, ["scale_factor"], ["NonMaxSuppression", "depthwise"])
    if variant.startswith("no-nms"):
        table = m.rows(m.cells((8, 16, 32, 64)), [*BOX, *m.scores()], (70, 70, 90, 90))
        outputs = {"boxes": table[..., :4], "scores": table[..., 4:].transpose(0, 2, 1)}
        unused = {"scale_factor": PADDLE_SIDES["scale_factor"]} if variant.endswith("unpruned") else {}
        return m.graph(outputs, image="image", sides=unused, marks=["depthwise"])
    outputs = {}
    for stride in (8, 16, 32, 64):
        outputs[f"s{stride}"] = scores = np.zeros((1, m.cells([stride]), m.classes), np.float32)
        outputs[f"b{stride}"] = sides = np.full((1, m.cells([stride]), 32), -30, np.float32)
        if stride == 8:
            cell = 4 * m.grid(8)[1] + 5
            scores[0, cell] = m.scores()
            sides[0, cell, [2, 9, 10, 18, 25, 26]] = np.log([1, 0.25, 0.75, 1, 0.25, 0.75])
    return m.graph(outputs, image="image")


@form("torchvision", "rcnn", "ssd", "seg")
def torchvision(m, variant):
    outputs = {"1": BOX[None], "2": np.array([m.last]), "3": np.array([SCORE])}
    if variant == "ssd":
        outputs = {name: outputs[name] for name in "132"}
    if variant == "seg":
        outputs["4"] = 1 / (1 + np.exp(-m.mask(1).clip(-9, 9)))[None, None]
    return m.graph(outputs, chw=True, marks=["NonMaxSuppression"])
