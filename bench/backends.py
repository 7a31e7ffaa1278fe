#!/usr/bin/env python3
"""Time torch.compile with Tenon beside Inductor with freezing, and a .pt2 beside the same model's ONNX export.

The models have their full sizes and seeded weights. Each is compiled in a new process, with empty caches. The
contenders then take turns in that process, and a time is the median of all the rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers
from machine import HERE, cpu_name, use_checkout
from report import table

ROUNDS, SECONDS_A_TURN = 7, 0.25
# OpenMP's threads spin for a while after their work, and would slow the next contender.
PAUSE_SECONDS = 0.25


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__()
        kind = getattr(transformers, name)
        self.model = kind(kind.config_class(**settings))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


PICTURE = partial(torch.randn, 1, 3, 224, 224)
TOKENS = partial(torch.randint, 1000, (1, 128))
SMOLLM = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9}
SMOLLM |= {"num_key_value_heads": 3, "vocab_size": 49152, "tie_word_embeddings": True, "use_cache": False}
MODELS: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
    "ResNet-50": (torchvision.models.resnet50, PICTURE),
    "MobileNetV3": (torchvision.models.mobilenet_v3_large, PICTURE),
    "EfficientNet-B0": (partial(timm.create_model, "efficientnet_b0"), PICTURE),
    "ConvNeXt-T": (torchvision.models.convnext_tiny, PICTURE),
    "ViT-B/16": (partial(timm.create_model, "vit_base_patch16_224"), PICTURE),
    "Swin-T": (partial(timm.create_model, "swin_tiny_patch4_window7_224"), PICTURE),
    "BERT-base": (partial(FirstOutput, "BertModel"), TOKENS),
    "GPT-2": (partial(FirstOutput, "GPT2LMHeadModel", use_cache=False), TOKENS),
    "SmolLM2-135M": (partial(FirstOutput, "LlamaForCausalLM", **SMOLLM), TOKENS),
    "wav2vec2-base": (partial(FirstOutput, "Wav2Vec2ForCTC"), partial(torch.randn, 1, 48000)),
}


def seconds_for(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race(calls: Mapping[str, Callable[[], Any]], expected: torch.Tensor) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for call in calls.values():
        torch.testing.assert_close(torch.as_tensor(call()), expected, rtol=0, atol=1e-3 * expected.abs().max().item())
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(PAUSE_SECONDS)
            call()
            end = time.perf_counter() + SECONDS_A_TURN
            while time.perf_counter() < end:
                times[name].append(seconds_for(call))
    return {name: 1000 * statistics.median(each) for name, each in times.items()}


def race_backends(model: Any, x: torch.Tensor) -> dict[str, float]:
    """Tenon goes first, and so pays for whatever PyTorch sets up once."""
    import_module("tenon.pytorch")
    calls = {name: partial(torch.compile(model, backend=name), x) for name in ("tenon", "inductor")}
    compiling = {f"{name} compile": seconds_for(call) for name, call in calls.items()}
    return compiling | race({**calls, "eager": partial(model, x)}, model(x))


def race_formats(model: Any, x: torch.Tensor, folder: Path) -> dict[str, float]:
    def first_output(compiled: Any) -> Any:
        return next(iter(compiled.run({compiled.inputs[0].name: x}).values()))

    program = torch.export.export(model, (x,))
    torch.export.save(program, folder / "model.pt2")
    torch.onnx.export(program, f=folder / "model.onnx", verbose=False)
    compiled = {kind: import_module("tenon").compile(folder / f"model.{kind}") for kind in ("pt2", "onnx")}
    return race({kind: partial(first_output, each) for kind, each in compiled.items()}, model(x))


def measure(name: str, contest: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        caches = {"TENON_CACHE": f"{folder}/tenon", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
        command = [sys.executable, __file__, *sys.argv[1:], "--one", name, contest, folder]
        settings = os.environ | caches | {"TORCHINDUCTOR_FREEZING": "1"}
        subprocess.run(command, env=settings, check=True, stdout=subprocess.DEVNULL)
        return dict(json.loads(Path(folder, "times.json").read_text()))


def report(names: list[str], contest: str) -> None:
    slower, faster = ("inductor", "tenon") if contest == "backends" else ("onnx", "pt2")
    found = {name: measure(name, contest) for name in names}
    ratios = {name: times[slower] / times[faster] for name, times in found.items()}
    columns = sorted(found[names[0]], key=lambda column: "compile" in column)
    lines = [
        ["model", *(f"{column}, {'s' if 'compile' in column else 'ms'}" for column in columns), f"{slower} / {faster}"]
    ]
    lines += [[name, *(f"{found[name][column]:.1f}" for column in columns), f"{ratios[name]:.2f}"] for name in names]
    lines.append(["geometric mean", *[""] * len(columns), f"{statistics.geometric_mean(ratios.values()):.2f}"])
    print(table(lines), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=HERE.parent / "build")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--contests", nargs="+", choices=["backends", "formats"], default=["backends", "formats"])
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    use_checkout(options.build)
    if not options.one:
        print(f"{cpu_name()}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}\n")
        for contest in options.contests:
            report(options.models, contest)
        return
    name, contest, folder = options.one
    torch.manual_seed(0)
    model, x = MODELS[name][0]().eval(), MODELS[name][1]()
    with torch.no_grad():
        times = race_backends(model, x) if contest == "backends" else race_formats(model, x, Path(folder))
    Path(folder, "times.json").write_text(json.dumps(times))


if __name__ == "__main__":
    main()
