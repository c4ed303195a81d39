import pytest

from tests.frameworks.helpers import travels_well


@pytest.fixture(scope="module")
def saved(save):
    return save("yolo11n-seg.pt", "yolov8n-pose.pt")


def test_an_ultralytics_segmenter_loads_without_trust_and_is_a_subject(
    export, cli, torch_python, saved, photos, output
):
    before, enough = set(saved.iterdir()), photos / "scene-000[0-5].jpg"
    done = export(saved / "yolo11n-seg.pt", images=enough)
    assert (done.status, done.json["proof"]) == (0, "detections"), done.out
    _, recipe = travels_well(output, (128, 128))
    assert recipe.masks and recipe.nms.iou == 0.7 and recipe.class_names[1] == "thing 1"
    done = cli("run", saved / "yolo11n-seg.pt", min(photos.iterdir()), "--python", torch_python, "--conf", "0.01")
    assert done.status == 0 and "mask" in done.json["detections"][0]
    assert set(saved.iterdir()) == before

    # It finds objects in a blank image too, which is no excuse for a wrong recipe.
    (wrong := output.with_name("wrong.json")).write_text(recipe.fed(channels="bgr").model_dump_json())
    written = output.read_bytes()
    done = export(saved / "yolo11n-seg.pt", "--recipe", wrong, "--batch", "1", images=enough)
    assert (done.status, done.json["verdict"]) == (1, "fail") and output.read_bytes() == written


def test_a_pose_model_is_refused(export, saved):
    done = export(saved / "yolov8n-pose.pt")
    assert done.status == 2 and "a pose model" in done.err
