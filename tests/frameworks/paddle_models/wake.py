"""Writes random weights under which a PaddleDetection model's scores depend on the image, and a few are confident.

As initialised, its heads are zero and its features fade away, so any export of it would match.
Usage: wake.py CHECKOUT CONFIG SIDE IMAGES OUTPUT
"""

import re
import sys
from pathlib import Path

import cv2
import numpy as np
import paddle

SCORING = re.compile(r"pred_cls\.\d$|head_cls_list\.\d$|dec_score_head\.\d$|transformer\.score_head$")


def main(checkout, config, side, images, output):
    sys.path.insert(0, checkout)
    from ppdet.core.workspace import create, load_config

    paddle.set_device("cpu")
    paddle.seed(0)
    side, config = int(side), load_config(config)
    config["eval_size"] = [side, side]
    model = create(config.architecture)
    model.load_meanstd(config["TestReader"]["sample_transforms"])
    model.eval()
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and not weight.any():
            weight.set_value(paddle.randn(weight.shape) * 0.02)
        elif re.search(r"cls_align\.\d.*bias", name):
            weight.set_value(paddle.full_like(weight, 4))
    for name, layer in model.named_sublayers():
        if hasattr(layer, "_variance"):
            layer.register_forward_pre_hook(normalise)
        elif SCORING.search(name):
            layer.register_forward_post_hook(spread)

    pixels = [cv2.resize(cv2.imread(str(path))[..., ::-1], (side, side)) for path in sorted(Path(images).iterdir())[:3]]
    image = paddle.to_tensor(np.stack(pixels).transpose(0, 3, 1, 2).astype("f"))
    normalising = next(step for step in config["TestReader"]["sample_transforms"] if "NormalizeImage" in step)
    image = (
        image / 255 if normalising["NormalizeImage"].get("norm_type") == "none" else image * model.scale + model.bias
    )
    model.exclude_post_process = True
    with paddle.no_grad():
        model({"image": image, "im_shape": paddle.full([3, 2], side, "float32"), "scale_factor": paddle.ones([3, 2])})
    paddle.save(model.state_dict(), output)


def normalise(layer, inputs):
    """Only by the layer's scale: taking each channel's mean off as well makes a deep random network chaotic."""
    layer._variance.set_value(paddle.full_like(layer._variance, float((inputs[0] ** 2).mean())))


def spread(layer, _, logits):
    """About one row in fifty gets a confident class."""
    values = logits.numpy() - layer.bias.numpy().reshape([-1, 1, 1] if logits.ndim == 4 else [-1])
    values = np.moveaxis(values, 1, -1) if logits.ndim == 4 else values
    values = values.reshape(-1, values.shape[-1])
    usual, high = np.quantile((values - values.mean(0)).max(1), [0.5, 0.98])
    gain = 1.5 / (high - usual)
    layer.weight.set_value(layer.weight * float(gain))
    layer.bias.set_value((-(values.mean(0) + high) * gain - 0.5).astype("f"))


if __name__ == "__main__":
    main(*sys.argv[1:])
