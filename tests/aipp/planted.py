"""Mistakes in a file for NV12 frames and a model that takes RGB from 0 to 1, with the kind and a field of each."""

from truebox.targets.ascend.aipp import schema
from truebox.targets.ascend.aipp.camera import Camera
from truebox.targets.ascend.aipp.writing import conversion


def scale(value):
    return dict.fromkeys(schema.SCALE[:3], value)


MISTAKES = {
    "swap": ({"rbuv_swap_switch": True}, "channel-order", "rbuv_swap_switch: false"),
    "BGR rows": (conversion(Camera("nv12"), "bgr"), "channel-order", "matrix_r0c2: 409"),
    "range": (conversion(Camera("nv12", range="full"), "rgb"), "value-range", "input_bias_0: 16"),
    "no 1/255": (scale(1), "value-range", "var_reci_chn_0: 0.003921569"),
    "1/255 twice": (scale(1 / 255**2), "double-normalisation", "var_reci_chn_2: 0.003921569"),
    "size": (dict.fromkeys(schema.SOURCE, 416), "resize-mismatch", "src_image_size_w: "),
}
