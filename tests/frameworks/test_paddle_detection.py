"""The real PaddleDetection, with random weights. TRUEBOX_TEST_PADDLEDETECTION names its checkout."""

import functools
import os
import subprocess
from pathlib import Path

import pytest

from truebox.families.metadata import stored_recipe
from truebox.graph.files import load_graph

WAKE = Path(__file__).with_name("paddle_models") / "wake.py"
CONFIGS = {
    "rtdetrv2": ("rtdetrv2/rtdetrv2_r18vd_120e_coco.yml", 192),
    "mask-rtdetr": ("mask_rtdetr/mask_rtdetr_hgnetv2_s_6x_coco.yml", 192),
    "ppyoloe": ("ppyoloe/ppyoloe_plus_crn_s_80e_coco.yml", 256),
    "picodet": ("picodet/picodet_xs_320_coco_lcnet.yml", 320),
}


@pytest.fixture(scope="module")
def checkout():
    if not (folder := os.environ.get("TRUEBOX_TEST_PADDLEDETECTION")):
        pytest.skip("TRUEBOX_TEST_PADDLEDETECTION does not name a checkout of PaddleDetection")
    return Path(folder).resolve()


@pytest.fixture(scope="module")
def weights_of(checkout, paddle_python, photos, tmp_path_factory):
    @functools.cache
    def weights_of(model):
        (config, side), path = CONFIGS[model], tmp_path_factory.mktemp("weights") / "model.pdparams"
        subprocess.run(
            [paddle_python, WAKE, checkout, checkout / "configs" / config, str(side), photos, path], check=True
        )
        return path

    return weights_of


@pytest.mark.parametrize(
    ("model", "setting", "family", "kind", "space"),
    [
        ("rtdetrv2", "", "paddle-detr", "listed", "original"),
        ("mask-rtdetr", "", "paddle-detr", "listed", "original"),
        ("ppyoloe", "", "ppyoloe", "listed", "original"),
        ("ppyoloe", "exclude_nms: true", "ppyoloe", "dense", "original"),
        ("ppyoloe", "exclude_post_process: true", "ppyoloe", "dense", "network"),
        ("picodet", "", "picodet", "listed", "original"),
        ("picodet", "export: {nms: false}", "picodet", "dense", "network"),
        ("picodet", "export: {post_process: false}", "picodet", "grid", None),
    ],
)
def test_it_matches_eager_mode(
    cli, checkout, paddle_python, weights_of, photos, tmp_path, model, setting, family, kind, space
):
    (config, side), output = CONFIGS[model], tmp_path / "model.onnx"
    (tmp_path / "ppdet").symlink_to(checkout / "ppdet")
    (tmp_path / "model.yml").write_text(f"_BASE_: ['{checkout / 'configs' / config}']\n{setting}\n")
    options = ["--weights", weights_of(model), "--size", f"{side}x{side}", "--python", paddle_python, "--json"]
    outcome = cli("export", tmp_path / "model.yml", "--images", photos, "-o", output, *options)
    assert outcome.status in (0, 5), outcome.out + outcome.err  # random weights may give the gate too little
    assert outcome.json["raw"]["batches"] == [1, 2, 3]
    problems = [attempt["problem"] for attempt in outcome.json["attempts"][:-1]]
    assert ["shape[0] = -8" in problem for problem in problems] == [True] * (model == "rtdetrv2")
    recipe = stored_recipe(load_graph(output).metadata_props)
    assert (recipe.family, recipe.decoding.kind, getattr(recipe.decoding, "box_space", None)) == (family, kind, space)
    assert (recipe.masks is not None) == (model == "mask-rtdetr")
