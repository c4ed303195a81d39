"""Run under PyTorch's interpreter: writes small untrained models into a folder, by name."""

import os
import sys
from pathlib import Path

import numpy as np
import torch

QUERIES = {"num_queries": 12, "decoder_layers": 2, "num_labels": 5, "id2label": dict(enumerate("abcde"))}
HYBRID = {
    **QUERIES,
    **dict.fromkeys(("d_model", "encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"), 32),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 2),
    "encoder_in_channels": [16, 24, 32],
    "decoder_in_channels": [32, 32, 32],
}
STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1], "out_indices": [2, 3, 4]}
RESNET = {**STAGES, "embedding_size": 8, "layer_type": "basic"}
HGNET = {
    **STAGES,
    "stem_channels": [3, 8, 8],
    "stage_in_channels": [8, 8, 16, 24],
    "stage_mid_channels": [8, 8, 8, 8],
    "stage_out_channels": STAGES["hidden_sizes"],
    "stage_num_blocks": [1, 1, 1, 1],
    "stage_numb_of_layers": [1, 1, 1, 1],
}


def hugging_face(name, folder):
    import transformers as t

    square = t.RTDetrImageProcessor(size={"height": 128, "width": 160})
    if name == "classifier":
        return t.ResNetForImageClassification(t.ResNetConfig(**RESNET)).save_pretrained(folder)
    if name == "detr":
        sizes = {key: value for key, value in HYBRID.items() if "channels" not in key and "hidden" not in key}
        config = t.DetrConfig(backbone_config=t.ResNetConfig(**RESNET), encoder_layers=1, **sizes)
        processor = t.DetrImageProcessor(size={"shortest_edge": 100, "longest_edge": 150})
    elif name == "rf_detr":
        backbone = t.RfDetrDinov2Config(
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            image_size=128,
            patch_size=16,
            num_windows=2,
            out_indices=[1, 2],
        )
        heads = dict.fromkeys(("decoder_self_attention_heads", "decoder_cross_attention_heads"), 2)
        config = t.RfDetrConfig(
            backbone_config=backbone, d_model=32, decoder_ffn_dim=32, group_detr=1, **heads, **QUERIES
        )
        processor = t.RfDetrImageProcessor(size={"height": 96, "width": 96})
    else:
        backbone = t.RTDetrResNetConfig(**RESNET) if name.startswith("rt_") else t.HGNetV2Config(**HGNET)
        config, processor = t.AutoConfig.for_model(name, backbone_config=backbone, **HYBRID), square
    t.AutoModelForObjectDetection.from_config(config).save_pretrained(folder)
    return processor.save_pretrained(folder)


def ultralytics(name, path):
    from ultralytics import YOLO
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.modules import Detect

    model = YOLO(name.replace(".pt", ".yaml")).model
    model.names = {index: f"thing {index}" for index in model.names}
    for part in model.modules():  # or the activations die out, and every cell gives the same
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1.0
    model.train()(torch.nn.functional.interpolate(torch.rand(4, 3, 8, 8), size=128))
    if hasattr(head := model.model[-1], "proto"):  # solid masks: two ways of enlarging noise would not agree
        head.proto.cv3.bn.weight.data.fill_(0.002)
        head.proto.cv3.bn.bias.data.fill_(1)
        for coefficients in head.cv4:
            coefficients[-1].weight.data *= 0.01
            coefficients[-1].bias.data.fill_(1)
    model.args, model.model[-1].detect = get_cfg(), Detect.forward  # as in checkpoints from training
    metrics = {"fitness": np.float64(0.5)}
    torch.save({"model": model.eval().half(), "train_args": {"imgsz": 128}, "train_metrics": metrics}, path)


class Marking:
    """Makes a folder if it is ever unpickled in full."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (f"{self.path}.ran",)


def weights(name, path):
    sys.dont_write_bytecode = True
    from blobs import Blobs

    state = {f"module.{key}": value for key, value in Blobs().state_dict().items()}
    stale = {key: value * 0 for key, value in state.items()}
    contents = {
        "trained": {"model": stale, "ema": {"module": state}, "epoch": 3},
        "wider": {**state, "module.colours.bias": torch.zeros(3)},
        "marking": {"model": state, "hook": Marking(path)},
    }
    torch.save(contents[path.stem], path)


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        torch.manual_seed(0)
        (ultralytics if wanted.startswith("yolo") else weights if "." in wanted else hugging_face)(
            wanted, Path(sys.argv[1], wanted)
        )
