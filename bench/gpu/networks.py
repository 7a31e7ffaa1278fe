"""The networks that are timed, with seeded weights. `shrink` divides their sizes, for a quick check."""
# mypy: allow-subclassing-any, no-warn-return-any

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass
class Network:
    module: nn.Module
    example: Tensor


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


class Residual(nn.Module):
    def __init__(self, layers: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.layers, self.shortcut = nn.Sequential(*layers), nn.Sequential(*shortcut)
        nn.init.constant_(layers[-1].weight, 0.2)  # as after training; at 1, rounding errors grow at every block

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x) + self.shortcut(x)


def classifier(layers: list[nn.Module], width: int, shrink: int) -> Network:
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000 // shrink)]
    return with_statistics(nn.Sequential(*layers, *head), side=224 if shrink == 1 else 64)


def with_statistics(module: nn.Module, side: int) -> Network:
    """Batch norms learn their statistics from random pictures, which keeps every layer's values of a usual size."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        module.train()(torch.randn(4, 3, side, side))
    return Network(module.eval(), torch.randn(1, 3, side, side))


def resnet50(shrink: int) -> Network:
    width = 64 // shrink
    layers = [*convolution(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stage, blocks in enumerate([3, 4, 6, 3]):
        inner = (64 << stage) // shrink
        for block in range(max(blocks // shrink, 1)):
            stride = 2 if stage and not block else 1
            branch = [*convolution(width, inner, 1), nn.ReLU(), *convolution(inner, inner, 3, stride), nn.ReLU()]
            shortcut = [] if block else convolution(width, 4 * inner, 1, stride)
            layers += [Residual([*branch, *convolution(inner, 4 * inner, 1)], shortcut), nn.ReLU()]
            width = 4 * inner
    return classifier(layers, width, shrink)


def mobilenet_trunk(shrink: int) -> tuple[list[nn.Module], list[nn.Module]]:
    """The layers down to a stride of 16, where there are 96 channels, and the rest, which end with 1280."""
    width = 32 // shrink
    early: list[nn.Module] = [*convolution(3, width, 3, 2), nn.ReLU6()]
    late: list[nn.Module] = []
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for expansion, channels, blocks, stride in stages:
        layers = early if channels <= 96 else late
        for block in range(max(blocks // shrink, 1)):
            inner = width * expansion
            branch = [*convolution(width, inner, 1), nn.ReLU6()] if expansion > 1 else []
            width = channels // shrink
            branch += [*convolution(inner, inner, 3, 1 if block else stride, inner), nn.ReLU6()]
            branch += convolution(inner, width, 1)
            layers += [Residual(branch, [])] if block else branch
    return early, [*late, *convolution(width, 1280 // shrink, 1), nn.ReLU6()]


def mobilenet_v2(shrink: int) -> Network:
    early, late = mobilenet_trunk(shrink)
    return classifier(early + late, 1280 // shrink, shrink)


class Attention(nn.Module):
    HEAD_WIDTH = 64

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        split = [x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in (queries, keys, values)]
        return nn.functional.scaled_dot_product_attention(*split).transpose(1, 2).flatten(2)


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.queries, self.keys, self.values, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.attention = Attention(heads)
        self.feed_forward = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.first_norm(x + self.merge(self.attention(self.queries(x), self.keys(x), self.values(x))))
        return self.second_norm(x + self.feed_forward(x))


class Bert(nn.Module):
    def __init__(self, words: int, length: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.positions = nn.Parameter(torch.randn(length, width))
        self.layers = nn.Sequential(nn.LayerNorm(width), *(EncoderLayer(width, heads) for _ in range(depth)))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(self.words(tokens) + self.positions)


def bert_base(shrink: int) -> Network:
    words, length, heads = 30522 // shrink, 128 // shrink, max(12 // shrink, 2)
    module = Bert(words, length, Attention.HEAD_WIDTH * heads, heads, depth=max(12 // shrink, 1))
    return Network(module.eval(), torch.randint(words, (1, length)))


class Rows(nn.Module):
    """From one picture's feature map to a row for each anchor."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.columns = columns

    def forward(self, x: Tensor) -> Tensor:
        return x[0].permute(1, 2, 0).reshape(-1, self.columns)


class Decode(nn.Module):
    """From offsets and class logits to a row for each anchor: its box's corners, its best score, and that class."""

    def __init__(self, centres: Tensor, sizes: Tensor) -> None:
        super().__init__()
        self.register_buffer("centres", centres)
        self.register_buffer("sizes", sizes)

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.float()
        centre, half = self.centres + rows[:, :2] * self.sizes, rows[:, 2:4].exp() * self.sizes
        best, label = rows[:, 4:].max(1, keepdim=True)
        return torch.cat([centre - half, centre + half, best.sigmoid(), label.to(rows.dtype)], 1)


class Suppress(nn.Module):
    """NMS among the best rows. Each class's boxes are moved far from the others', so that one pass serves them all."""

    OVERLAP, CLASS_SPACING = 0.45, 8.0

    def __init__(self, candidates: int, max_boxes: int) -> None:
        super().__init__()
        self.candidates, self.max_boxes = candidates, max_boxes

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows[rows[:, 4].topk(self.candidates).indices]
        return rows[nms(rows[:, :4] + rows[:, 5:] * self.CLASS_SPACING, rows[:, 4], self.OVERLAP)[: self.max_boxes]]

    def exactly(self, rows: Tensor) -> Tensor:
        """With equal scores in the order of their rows, as ONNX has them. Scores from float16 are often equal."""
        rows = rows[rows[:, 4].argsort(descending=True, stable=True)[: self.candidates]]
        kept = plain_nms(rows[:, :4] + rows[:, 5:] * self.CLASS_SPACING, rows[:, 4], self.OVERLAP)
        return rows[kept[: self.max_boxes]]


def plain_nms(boxes: Tensor, _sorted_scores: Tensor, overlap: float) -> Tensor:
    """Compares all pairs where the boxes are, and then makes the choices, which depend on each other, on the CPU."""
    low, high = torch.maximum(boxes[:, None, :2], boxes[:, :2]), torch.minimum(boxes[:, None, 2:], boxes[:, 2:])
    shared, areas = (high - low).clamp(min=0).prod(2), (boxes[:, 2:] - boxes[:, :2]).prod(1)
    clashes = (shared / (areas[:, None] + areas - shared) > overlap).triu(1).cpu().numpy()
    dropped = clashes[0].copy()
    for row in clashes.any(1).nonzero()[0]:
        if not dropped[row]:
            dropped |= clashes[row]
    return torch.from_numpy((~dropped).nonzero()[0]).to(boxes.device)


try:
    from torchvision.ops import nms
except ImportError:
    nms = plain_nms


class Predictions(nn.Module):
    """SSD's heads on MobileNetV2, at strides of 16 and 32."""

    CLASSES, ANCHOR_SHAPES = 20, ((1, 1), (1.4, 0.7), (0.7, 1.4), (1.3, 1.3), (1.7, 0.6), (0.6, 1.7))

    def __init__(self, shrink: int) -> None:
        super().__init__()
        self.early, self.late = (nn.Sequential(*layers) for layers in mobilenet_trunk(shrink))
        self.fine, self.coarse = self.head(96 // shrink), self.head(1280 // shrink)

    def head(self, width: int) -> nn.Module:
        columns = 4 + self.CLASSES
        predict = nn.Conv2d(width, len(self.ANCHOR_SHAPES) * columns, 1)
        return nn.Sequential(*convolution(width, width, 3, groups=width), nn.ReLU6(), predict, Rows(columns))

    def forward(self, picture: Tensor) -> Tensor:
        features = self.early(picture)
        return torch.cat([self.fine(features), self.coarse(self.late(features))])


def ssdlite(shrink: int) -> Network:
    side = 320 if shrink == 1 else 96
    anchors = torch.tensor(
        [
            [(x + 0.5) / cells, (y + 0.5) / cells, size * wide, size * tall]
            for cells, size in [(side // 16, 0.15), (side // 32, 0.3)]
            for y in range(cells)
            for x in range(cells)
            for wide, tall in Predictions.ANCHOR_SHAPES
        ]
    )
    decode = Decode(anchors[:, :2].clone(), anchors[:, 2:].clone())
    return with_statistics(nn.Sequential(Predictions(shrink), decode, Suppress(1000 // shrink, 100)), side)


NETWORKS: dict[str, Callable[[int], Network]] = {f.__name__: f for f in (resnet50, mobilenet_v2, bert_base, ssdlite)}


def make(name: str, shrink: int) -> Network:
    torch.manual_seed(0)
    return NETWORKS[name](shrink)


def split_detector(module: nn.Module) -> tuple[nn.Module, Suppress | None]:
    """Returns what comes before NMS, and NMS. Any other network is returned whole, with None."""
    is_detector = isinstance(module, nn.Sequential) and isinstance(module[-1], Suppress)
    return (module[:-1], module[-1]) if is_detector else (module, None)
