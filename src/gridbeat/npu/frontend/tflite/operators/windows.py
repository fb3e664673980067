"""What convolutions and pools share: the options of a sliding window."""

import tflite

from gridbeat.npu.frontend.tflite.call import Call

WINDOW = "Padding StrideH StrideW FusedActivationFunction"


def window_of(call: Call) -> dict[str, object]:
    call.require(min(call.option("StrideH"), call.option("StrideW")) > 0, "strides above zero")
    same = call.option("Padding") == tflite.Padding.SAME
    return {"strides": [call.option("StrideH"), call.option("StrideW")], "auto_pad": "SAME_UPPER" if same else "VALID"}
