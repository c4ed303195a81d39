import json
import shutil

import pytest

from tests.frameworks.helpers import travels_well

DETRS = ("detr", "rt_detr", "rt_detr_v2", "d_fine", "deimv2", "rf_detr")


@pytest.fixture(scope="module")
def saved(save):
    """RT-DETRv2 has its config alone, and D-FINE no processor."""
    folder = save(*DETRS, "classifier")
    for name in (
        "rt_detr_v2/model.safetensors",
        "rt_detr_v2/preprocessor_config.json",
        "d_fine/preprocessor_config.json",
    ):
        (folder / name).unlink()
    return folder


@pytest.mark.parametrize("name", DETRS)
def test_hugging_face_models_match_at_each_batch_size(export, saved, few, output, name):
    bare = name in ("rt_detr_v2", "d_fine")
    done = export(saved / name, *("--size", "128x160") * bare, images=few)
    assert done.status == 5 and done.json["raw"]["batches"] == [1, 2, 3]
    notes = " ".join(done.json["notes"])
    assert ("UNTRAINED" in notes, "no preprocessor_config.json" in notes) == (name == "rt_detr_v2", bare)
    assert (done.json["verdict"], done.json["proof"]) == ("inconclusive", "raw outputs"), "they are untrained"
    _, recipe = travels_well(output, {"detr": (77, 131), "rf_detr": (96, 96)}.get(name, (128, 160)))
    assert recipe.class_names == tuple("abcde")
    assert recipe.preprocessing.geometry == ("shortest-edge" if name == "detr" else "stretch")


@pytest.mark.parametrize(
    ("name", "settings", "said"),
    [
        ("rt_detr", {"decoder_ffn_dim": 48}, "does not fit"),
        ("classifier", {}, "not a detector"),
        ("rt_detr", {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "--trust-code"),
        ("rt_detr", {"_attn_implementation_internal": "./no/kernel"}, "--trust-code"),
    ],
    ids=["misfit", "classifier", "own code", "kernel"],
)
def test_what_cannot_be_used_is_refused(export, saved, tmp_path, name, settings, said):
    path = shutil.copytree(saved / name, tmp_path / "edited") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    done = export(path.parent)
    assert done.status == 2 and said in done.err
