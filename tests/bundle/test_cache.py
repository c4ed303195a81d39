import numpy as np

import truebox
from truebox.demo import MODEL


def test_a_cached_start_sees_the_same_and_a_bad_cache_does_no_harm(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("TRUEBOX_CACHE", str(tmp_path / "cache"))
    assert truebox.build(MODEL, photos, tmp_path / "b", runtime="openvino", precision="fp32", budget=1)
    blobs = list((tmp_path / "cache").rglob("*.blob"))
    assert blobs

    def boxes():
        with truebox.load(tmp_path / "b") as detector:
            return detector(min(photos.iterdir())).boxes

    warm = boxes()
    assert len(warm) and list((tmp_path / "cache").rglob("*.blob")) == blobs
    for blob in blobs:
        blob.chmod(0o600)
        blob.write_bytes(blob.read_bytes()[:1000])
    np.testing.assert_array_equal(boxes(), warm)
    monkeypatch.setenv("TRUEBOX_CACHE", str(tmp_path / "b/plan.json"))
    np.testing.assert_array_equal(boxes(), warm)
