"""Suppression, and the end of an SSD."""

import numpy as np
from random_model import case

BOXES, CLASSES = 30, 4


def post_process(m, inputs, regular, per_box=1, max_boxes=8, threshold=0.25, classes=CLASSES, **more):
    options = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "nms_iou_threshold": 0.4, **more}
    options |= {"max_detections": max_boxes, "max_classes_per_detection": per_box, "num_classes": classes}
    options |= {"nms_score_threshold": threshold, "use_regular_nms": regular}
    outputs = m.op("TFLite_Detection_PostProcess", *inputs, to=["float32"] * 4, **options)

    def clear(results):
        written = int(results[outputs[3].name][0]) * per_box
        for output in outputs[:3]:
            results[output.name][:, max_boxes if regular else written :] = 0

    m.clearings.append(clear)


def ssd_inputs(m, dtype, scores):
    """The scores are in 256ths. Each box has two numbers for a keypoint."""
    anchors = np.concatenate([m.random.integers(64, 192, (BOXES, 2)), m.random.integers(48, 112, (BOXES, 2))], 1)
    if dtype == "uint8":
        anchors = m.constant(np.uint8(anchors), (2**-8, 0))
        return m.data(dtype, 1, BOXES, 6), m.input(np.uint8(scores), (2**-8, 0)), anchors
    return m.data(dtype, 1, BOXES, 6), m.input(np.float32(scores / 256)), np.float32(anchors / 256)


@case("float32", "uint8")
def detections(m, dtype):
    distinct = ssd_inputs(m, dtype, m.random.permutation(256)[: BOXES * 5].reshape(1, BOXES, 5))
    post_process(m, distinct, regular=False)
    post_process(m, distinct, regular=False, per_box=2, max_boxes=40, threshold=0.8)
    post_process(m, distinct, regular=False, classes=5)
    post_process(m, distinct, regular=True)
    post_process(m, distinct, regular=True, max_boxes=12, detections_per_class=2)


@case("fast", "regular")
def tied_and_absent_detections(m, mode):
    tied = ssd_inputs(m, "uint8", m.random.integers(0, 3, (1, BOXES, 5)) * 64)
    post_process(m, tied, mode == "regular", max_boxes=20)
    post_process(m, tied, mode == "regular", max_boxes=50, threshold=0.5)  # exactly the best score
    post_process(m, tied, mode == "regular", threshold=0.6)


@case()
def suppression(m):
    """No box is empty, as TFLite would select such a one again and again."""
    centres, sizes = m.random.integers(0, 12, (BOXES, 2)), m.random.choice([-9, -6, -4, 3, 5, 8], (BOXES, 2))
    boxes = m.input(np.float32(np.concatenate([centres, centres + sizes], 1)))
    scores = m.input(np.float32(m.random.permutation(BOXES) / 32))
    for max_boxes, threshold in [(6, 0.0), (40, 0.25), (3, 2.0), (0, 0.0)]:
        m.op("NON_MAX_SUPPRESSION_V4", boxes, scores, max_boxes, 0.25, threshold, to=["int32"] * 2)
    for sigma in [0.0, 0.5]:
        m.op("NON_MAX_SUPPRESSION_V5", boxes, scores, 25, 0.5, 0.125, sigma, to=["int32", "float32", "int32"])
    halves = m.input(np.float32([[0, 0, 2, 2], [0, 0, 2, 1]]))  # they overlap by exactly the threshold
    m.op("NON_MAX_SUPPRESSION_V4", halves, [0.9, 0.8], m.input(np.int32(2)), 0.5, 0.0, to=["int32"] * 2)
    none = m.input(np.zeros((0, 4), "float32")), m.input(np.zeros(0, "float32"))
    m.op("NON_MAX_SUPPRESSION_V4", *none, 2, 0.5, 0.0, to=["int32"] * 2)
