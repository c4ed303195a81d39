"""The little of `ppdet` that truebox calls, around the small detector, with the habits that have to be guarded against.

It shows how truebox treats a config, and not that PaddleDetection works: test_paddle_detection.py does that.
"""

import sys
import types
from pathlib import Path

import numpy as np
import paddle
import yaml
from paddle import nn  # noqa: F401  # for `eval`
from tiny import Detector


def load_config(path):
    config = yaml.load(Path(path).read_text(), Loader=yaml.Loader)
    for base in config.pop("_BASE_", ()):
        config = {**load_config(Path(path).parent / base), **config}
    return config


class Trainer:
    def __init__(self, config, mode):
        if config["Backbone"]["pretrained"]:
            raise ConnectionError("it would download a backbone")
        eval(config["Backbone"]["norm"])
        self.config, self.model = config, Detector("partial", classes=config["num_classes"])

    def _get_infer_cfg_and_input_spec(self, save_dir, prune_input=True):
        reader = self.config["TestReader"]
        steps = [
            {"type": name, **options} for step in reader["sample_transforms"][1:] for name, options in step.items()
        ]
        described = {"arch": "DETR", "Preprocess": steps, "label_list": ["red", "green", "blue"]}
        Path(save_dir, "infer_cfg.yml").write_text(yaml.dump(described))
        return None, [{"image": paddle.static.InputSpec([None, *reader["inputs_def"]["image_shape"]])}]


def Resize(target_size, keep_ratio, interp):
    def resize(sample):
        shape = sample["image"].shape[:2]
        rows, columns = (np.arange(new) * old // new for new, old in zip(target_size, shape, strict=True))
        scale = np.divide(target_size, shape)
        return {"image": sample["image"][rows][:, columns], "im_shape": target_size, "scale_factor": scale}

    return resize


def NormalizeImage(norm_type):
    return lambda sample: {**sample, "image": sample["image"] / 255}


def Permute():
    return lambda sample: {**sample, "image": sample["image"].transpose(2, 0, 1)}


transform = types.SimpleNamespace(Resize=Resize, NormalizeImage=NormalizeImage, Permute=Permute)
for part in ("core", "core.workspace", "data", "engine", "modeling"):
    sys.modules[f"ppdet.{part}"] = sys.modules[__name__]
