"""TVM's targets, and Tenon's spelling of them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from .._errors import ArgumentError
from ._advice import Advising

# These steer TVM's schedules, libraries and runtime. Tenon refuses any other option that it does not know.
_NO_EFFECT = {"keys", "libs", "num-cores", "opt-level", "system-lib", "link-params", "runtime", "executor"}
_NO_EFFECT |= {"max_num_threads", "max_threads_per_block", "max_shared_memory_per_block", "thread_warp_size"}
_DEVICE_NAMES = {"intel_graphics": "intel", "bifrost": "mali", "arm_cpu": None, "vtacpu": None, "micro_dev": None}
_CPUS = ("llvm", "c", "cpu", "stackvm")

_ARM_BOARDS = {
    "rasp3b": "-mtriple=armv7l-linux-gnueabihf -mattr=+neon",
    "rasp4b": "-mtriple=armv7l-linux-gnueabihf -mcpu=cortex-a72",
    "rasp4b64": "-mtriple=aarch64-linux-gnu -mcpu=cortex-a72",
    "rk3399": "-mtriple=aarch64-linux-gnu",
    "ultra96": "-mtriple=aarch64-linux-gnu",
    "thunderx": "-mtriple=aarch64-linux-gnu",
    "pynq": "-mtriple=armv7a-linux-gnueabihf -mcpu=cortex-a9",
    "beagleai": "-mtriple=armv7a-linux-gnueabihf -mcpu=cortex-a15",
    "stm32mp1": "-mtriple=armv7a-linux-gnueabihf -mcpu=cortex-a7",
    **dict.fromkeys(("pixel2", "mate10", "mate10pro", "p20", "p20pro"), "-mtriple=arm64-linux-android"),
}
_MICROCONTROLLERS = {
    "host": "",
    **dict.fromkeys(("stm32f746xx", "stm32h7xx", "imxrt10xx"), "-mcpu=cortex-m7"),
    **dict.fromkeys(("stm32l4r5zi", "nrf52840", "cxd5602gg", "atsamd51"), "-mcpu=cortex-m4"),
    **dict.fromkeys(("nrf5340dk", "mps2_an521", "stm32u5xx"), "-mcpu=cortex-m33"),
    "mps3_an547": "-mcpu=cortex-m55",
    "sam3x8e": "-mcpu=cortex-m3",
    "rp2040": "-mcpu=cortex-m0",
}

_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class Kind(str):
    @property
    def name(self) -> str:
        return str(self)


def _words(config: Mapping[str, Any]) -> str:
    if "kind" not in config:
        raise ArgumentError(f'{config!r} has no "kind". Give one target: Tenon leaves to the CPU what it cannot do')
    values = {key: ",".join(value) if isinstance(value, list) else value for key, value in config.items()}
    options = (f"-{key}={value}" for key, value in values.items() if key not in ("kind", "host"))
    return " ".join([config["kind"], *options])


class Target(Advising):
    """From a string such as "opencl -device=mali", a dict with a "kind", or another Target."""

    def __init__(self, target: Target | str | Mapping[str, Any], host: Target | str | None = None) -> None:
        if isinstance(target, Mapping):
            host, target = host or target.get("host"), _words(target)
        elif isinstance(target, Target):
            host = host or target.host
        # TVM also takes a space in place of the equals sign.
        text = re.sub(r"(\s-[\w-]+)\s+(?=[^-\s])", r"\1=", str(target))
        # A path may hold spaces, so it runs to the next option.
        kind, *options = re.findall(r"-config=.*?(?=\s+-[-a-z_]+=|\s*$)|\S+", text) or [""]
        self.kind = Kind(kind)
        self.attrs: dict[str, str] = {}
        for option in options:
            key, _, value = option.lstrip("-").partition("=")
            self.attrs[key] = f"{self.attrs[key]},{value}" if key == "mattr" and key in self.attrs else value
        self.host: Target | None = Target(host) if host else None
        self.target_name = kind
        self.device_name = self.attrs.get("device", "")
        self.model = self.attrs.get("model", "unknown")
        self.mcpu = self.attrs.get("mcpu", "")
        self.max_num_threads = int(self.attrs.get("max_num_threads", 256))

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        if not _entered.get() and not allow_none:
            raise ArgumentError("there is no target; give one, such as target='llvm'")
        return next(reversed(_entered.get()), None)

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return _spell(self.kind, self.attrs)


def _spell(kind: str, options: Mapping[str, str]) -> str:
    return " ".join([kind, *(f"-{key}={value}" if value else f"-{key}" for key, value in options.items())])


def is_vta(target: Target) -> bool:
    return "vta" in (target.kind, target.device_name)


def _options(target: Target | None) -> dict[str, str]:
    options = {key: value for key, value in (target.attrs if target else {}).items() if key not in _NO_EFFECT}
    device = options.pop("device", "")
    if name := _DEVICE_NAMES.get(device, device):
        options["device"] = name
    return options


def in_tenons_words(target: Target) -> str:
    """One string, since a device's target also takes its host's options."""
    if target.host and target.host.kind not in _CPUS:
        raise ArgumentError(f'a host is a CPU, such as "llvm -mtriple=aarch64-linux-gnu", not "{target.host}"')
    kind = "vta" if is_vta(target) else "llvm" if target.kind in _CPUS else target.kind
    return _spell(kind, _options(target.host) | _options(target))


def _preset(text: str, model: str, options: str | Sequence[str] | None) -> Target:
    return Target(" ".join([text, f"-model={model}", *([options] if isinstance(options, str) else options or ())]))


def cuda(model: str = "unknown", arch: str | None = None, options: str | Sequence[str] | None = None) -> Target:
    return _preset(f"cuda -arch={arch}" if arch else "cuda", model, options)


def mali(model: str = "unknown", options: str | Sequence[str] | None = None) -> Target:
    return _preset("opencl -device=mali", model, options)


def arm_cpu(model: str = "unknown", options: str | Sequence[str] | None = None) -> Target:
    """A board that is not known needs its triple in the options, or else is taken to be this machine."""
    return _preset(f"llvm -device=arm_cpu {_ARM_BOARDS.get(model, '')}", model, options)


def rasp(options: str | Sequence[str] | None = None) -> Target:
    return arm_cpu("rasp3b", options)


def micro(model: str = "host", options: str | Sequence[str] | None = None) -> Target:
    if model not in _MICROCONTROLLERS:
        known = ", ".join(_MICROCONTROLLERS)
        raise ArgumentError(f'there is no microcontroller {model!r}; there are {known}, and Target("c -mcpu=CORE")')
    return _preset(f"c {_MICROCONTROLLERS[model]}", model, options)
