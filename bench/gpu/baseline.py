"""PyTorch at its best: batch norms folded, channels last, and either torch.compile with CUDA graphs, or one graph."""
# mypy: no-warn-return-any

import copy
from collections.abc import Callable

import torch
from networks import Network, split_detector
from torch import Tensor, nn

Function = Callable[[Tensor], Tensor]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def best_layout(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def for_inference(original: nn.Module) -> nn.Module:
    module = copy.deepcopy(original)
    for layers in [part for part in module.modules() if isinstance(part, nn.Sequential)]:
        for i in range(1, len(layers)):
            if isinstance(layers[i], nn.BatchNorm2d):
                layers[i - 1], layers[i] = nn.utils.fuse_conv_bn_eval(layers[i - 1], layers[i]), nn.Identity()
    return module.to(DEVICE, memory_format=torch.channels_last)


def compiled(module: nn.Module, example: Tensor, mode: str) -> Function:
    """Freezing lets Inductor treat the weights as constants. The first calls compile, warm up and record."""
    options = torch._inductor.list_mode_options(mode) | {"freezing": True}
    function = torch.compile(module, fullgraph=True, dynamic=False, options=options)

    def run(x: Tensor) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return function(x)

    for _ in range(4):
        run(example)
    return run


def as_one_graph(module: nn.Module, example: Tensor) -> Function:
    """cuDNN must have chosen its algorithms before the capture, and on a stream other than the default one."""
    x, graph, side = example.clone(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            module(x)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        y = module(x)

    def run(given: Tensor) -> Tensor:
        x.copy_(given, non_blocking=True)
        graph.replay()
        return y

    return run


def make_baseline(network: Network, way: str, mode: str) -> Function:
    """The number of boxes that NMS keeps depends on the data, which no CUDA graph allows, so NMS runs after it."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # Tenon's float32 has none either
    trunk, suppress = split_detector(network.module)
    module, example = for_inference(trunk), best_layout(network.example.to(DEVICE))
    function = compiled(module, example, mode) if way == "compiled" else as_one_graph(module, example)
    return (lambda x: suppress(function(x))) if suppress else function
