"""A small detector with PaddleDetection's signature, and the ways in which a function can hide from `to_static`."""

import functools

import numpy as np
import paddle
from paddle import nn

SIDE, CLASSES, KEPT, HEADS = 64, 3, 12, 8


def sigmoid(logits):
    """Paddle 3.2's own cannot be written in the old format."""
    return 0.5 + 0.5 * paddle.tanh(0.5 * logits)


def by_heads(features):
    """Unconverted, it asks for a shape of -8."""
    batch, channels, height, width = features.shape
    heads = features.reshape([batch * HEADS, channels // HEADS, height, width])
    return (heads - 0.5 * heads.mean(1, keepdim=True)).reshape([batch, channels, height, width])


def over_heads(features):
    """Unconverted, it divides by -1 times the number of rows, and nothing complains."""
    rows = features.flatten(0, 1)
    return features * (rows.shape[0] / features.shape[0]) / features.shape[1]


def by_brightness(features):
    """Unconverted, it asks a symbol whether it is true."""
    if features.abs().max() > 1000:
        features = features / 1000
    return features


def in_closure(heads):
    def split(features):
        batch, channels, height, width = features.shape
        return features.reshape([batch * heads, channels // heads, height, width]).reshape(features.shape)

    return split


def lazily(features):
    batch, channels, height, width = features.shape
    yield features.reshape([batch * HEADS, channels // HEADS, height, width]).reshape(features.shape)


STEPS = {
    "plain": [by_heads],
    "partial": [functools.partial(by_heads)],
    "silent": [functools.partial(over_heads)],
    "contained": [in_closure(HEADS), lambda x: by_heads(x), functools.partial(functools.partial(by_brightness))],
    "inline": [lambda x: x.reshape([x.shape[0] * HEADS, -1]).reshape([-1, 16, 8, 8]), lambda x: next(lazily(x))],
    "numpy": [lambda x: paddle.to_tensor(np.sort(x.numpy(), 1))],
    "unconvertible": [lambda x: paddle.lgamma(x.abs() + 2)],
}


class Detector(nn.Layer):
    """Scores follow how colourful each cell is, so it finds the shapes in a scene and nothing in a blank image."""

    class_names = ("red", "green", "blue")

    def __init__(self, steps="plain", nms=None, classes=CLASSES):
        super().__init__()
        self.steps, self.nms, self.classes = {"after": STEPS[steps]}, nms, classes
        self.cells = nn.Conv2D(3, 16, 8, stride=8, bias_attr=False)
        self.scores, self.sizes = nn.Conv2D(16, classes, 1), nn.Conv2D(16, 2, 1)
        random = np.random.default_rng(0)
        colours = random.normal(size=(16, 3, 1, 1))
        self.cells.weight.set_value(((colours - colours.mean(1, keepdims=True)) * np.ones((8, 8)) / 64).astype("f"))
        self.scores.weight.set_value(random.normal(0, 1.5, (classes, 16, 1, 1)).astype("f"))
        self.scores.bias.set_value(np.full(classes, -2, "f"))
        self.sizes.weight.set_value(random.normal(0, 0.5, (2, 16, 1, 1)).astype("f"))
        centres = (np.stack(np.meshgrid(np.arange(8), np.arange(8)), -1).reshape(1, 64, 2) + 0.5) / 8
        self.centres = paddle.to_tensor(centres.astype("f"))
        self.order = paddle.to_tensor(random.uniform(0, 0.3, (1, 64, classes)).astype("f"))  # so that nothing ties

    def forward(self, inputs):
        features = self.cells(inputs["image"])
        for step in self.steps["after"]:
            features = step(features)
        scores = sigmoid(self.scores(features).reshape([-1, self.classes, 64]).transpose([0, 2, 1]) + self.order)
        half = sigmoid(self.sizes(features).reshape([-1, 2, 64]).transpose([0, 2, 1])) * 0.25 + 0.05
        boxes = paddle.concat([self.centres - half, self.centres + half], -1)
        if self.nms:
            boxes = boxes * SIDE / inputs["scale_factor"].flip(1).tile([1, 2]).reshape([-1, 1, 4])
            settings = (self.nms, 1000, KEPT, 0.5, True, 1.0, -1)
            rows, _, counts = paddle._C_ops.multiclass_nms3(boxes, scores.transpose([0, 2, 1]), None, *settings)
            return {"bbox": rows, "bbox_num": counts}
        boxes = boxes * (inputs["im_shape"] / inputs["scale_factor"]).flip(1).tile([1, 2]).unsqueeze(1)
        best, index = paddle.topk(scores.flatten(1), KEPT)
        boxes = paddle.take_along_axis(boxes, (index // self.classes).unsqueeze(-1).tile([1, 1, 4]), 1, broadcast=False)
        rows = paddle.concat([(index % self.classes).astype("float32").unsqueeze(-1), best.unsqueeze(-1), boxes], -1)
        return {"bbox": rows.reshape([-1, 6]), "bbox_num": paddle.ones_like(index).sum(1).astype("int32")}


def made(**options):
    model = Detector(**options)
    model.eval_size = (SIDE, SIDE)
    return model


partial = functools.partial(made, steps="partial")
silent = functools.partial(made, steps="silent")
contained = functools.partial(made, steps="contained")
inline = functools.partial(made, steps="inline")
through_numpy = functools.partial(made, steps="numpy")
unconvertible = functools.partial(made, steps="unconvertible")
with_nms = functools.partial(made, nms=0.2)
with_nms_of_nothing = functools.partial(made, nms=1.0)


def classifier():
    return nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(3, 10)), paddle.zeros([1, 3, SIDE, SIDE])
