"""SSD's box decoding and a simple non-maximum suppression, written by hand as tensor expressions.

python examples/te/ssd_boxes.py                      on this machine's CPU
python examples/te/ssd_boxes.py opencl               or cuda, or metal
python examples/te/ssd_boxes.py --board mps2-an500   on a Cortex-M7, in QEMU
"""

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tenon
from tenon import te

ANCHORS, CLASSES, KEPT = 96, 4, 12
MIN_SCORE, MAX_OVERLAP = 0.5, 0.45


def decode(offsets: te.Tensor, anchors: te.Tensor) -> te.Tensor:
    """Moves and scales each anchor, which is a centre and a size, and returns the corners within the picture."""

    def corner(i: te.Expr, j: te.Expr) -> Any:
        axis = j % 2
        centre = anchors[i, axis] + offsets[i, axis] / 10 * anchors[i, axis + 2]
        size = te.exp(offsets[i, axis + 2] / 5) * anchors[i, axis + 2]
        return te.clip(te.select(j < 2, centre - size / 2, centre + size / 2), 0, 1)

    return te.compute(offsets.shape, corner, name="corners")


def overlap(boxes: te.Tensor, a: Any, b: Any) -> Any:
    """The intersection over union of two boxes."""

    def common(axis: int) -> Any:
        return te.max(te.min(boxes[a, axis + 2], boxes[b, axis + 2]) - te.max(boxes[a, axis], boxes[b, axis]), 0)

    def area(box: Any) -> Any:
        return (boxes[box, 2] - boxes[box, 0]) * (boxes[box, 3] - boxes[box, 1])

    both = common(0) * common(1)
    return te.select(both > 0, both / (area(a) + area(b) - both), 0)


def suppress(boxes: te.Tensor, scores: te.Tensor, labels: te.Tensor) -> list[te.Tensor]:
    """Keeps the best box that is left, and drops those of its class that it overlaps, until none is left."""
    loops = te.Loops()
    rows, count = loops.output((KEPT, 6), name="boxes"), loops.output((), "int32", name="count")
    is_dropped = loops.scratch(ANCHORS, "bool")
    with loops.range(KEPT) as row:
        best, best_score = loops.variable(-1, "int32"), loops.variable(MIN_SCORE)
        with loops.range(ANCHORS) as i, loops.if_(~is_dropped[i] & (scores[i] > best_score)):
            best.set(i)
            best_score.set(scores[i])
        with loops.if_(best < 0):
            rows[row, 0] = -1
        with loops.else_():
            rows[row, 0], rows[row, 1] = labels[best], best_score
            with loops.range(4) as j:
                rows[row, 2 + j] = boxes[best, j]
            count[()] += 1
            with loops.range(ANCHORS) as i, loops.if_(labels[i] == labels[best]):
                is_dropped[i] |= (i == best) | (overlap(boxes, i, best) > MAX_OVERLAP)
    return loops.finish()


def detector() -> te.Function:
    """Its output "boxes" has rows of a class, a score and two corners. Class 0 is the background, and -1 no box."""
    logits = te.placeholder((ANCHORS, CLASSES), name="logits")
    offsets, anchors = te.placeholder((ANCHORS, 4), name="offsets"), te.placeholder((ANCHORS, 4), name="anchors")
    chances = te.softmax(logits)[:, 1:]
    outputs = suppress(decode(offsets, anchors), te.max(chances, axis=1), te.argmax(chances) + 1)
    return te.function([logits, offsets, anchors], outputs)


def scene(seed: int = 0) -> dict[str, NDArray[np.float32]]:
    """What a network might predict: three objects, each of which many anchors have found."""
    random = np.random.default_rng(seed)
    found = random.integers(0, 3, ANCHORS)
    objects = np.array([[0.25, 0.3, 0.3, 0.4], [0.7, 0.6, 0.4, 0.5], [0.5, 0.85, 0.9, 0.3]])
    inputs = {
        "logits": random.normal(0, 1, (ANCHORS, CLASSES)) + 3 * np.eye(CLASSES)[found + 1],
        "offsets": random.normal(0, 0.7, (ANCHORS, 4)),
        "anchors": objects[found] + random.normal(0, 0.01, (ANCHORS, 4)),
    }
    return {name: values.astype(np.float32) for name, values in inputs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", nargs="?", default="cpu")
    parser.add_argument("--board")
    flags = parser.parse_args()
    outputs = tenon.compile(detector(), flags.target, board=flags.board).run(scene())
    for label, score, *corners in outputs["boxes"][: int(outputs["count"])]:
        print(f"class {label:.0f}  score {score:.3f}  corners {' '.join(f'{x:.3f}' for x in corners)}")


if __name__ == "__main__":
    main()
