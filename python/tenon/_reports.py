"""What the tools return. Times are in milliseconds, by the clock of the machine that runs the model."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Footprint:
    """The memory that an exported model needs, in bytes. A figure is None if no C compiler could measure it."""

    target: str
    board: str | None
    symbol_prefix: str
    """This is also the name of the model's files."""
    hash: str
    kernels: int
    weight_bytes: int
    code_bytes: int | None
    ram_bytes: int
    stack_bytes: int | None


@dataclass(frozen=True)
class BoardReport:
    """What a microcontroller measured. Only an emulator counts instructions, and knows the firmware's size."""

    footprint: Footprint
    firmware_flash_bytes: int | None
    firmware_ram_bytes: int | None
    clock_hz: int
    instructions: int | None
    """In the last run."""


@dataclass(frozen=True)
class Benchmark:
    """The times of whole inferences."""

    target: str
    threads: int
    median_ms: float
    min_ms: float
    max_ms: float
    run_ms: tuple[float, ...]
    """The time of each run, in order."""
    counters: dict[str, int] | None
    """As `Model.counters`, for the last run."""
    board: BoardReport | None


@dataclass(frozen=True)
class KernelProfile:
    """The time, FLOPs and instructions are for all of the kernel's launches in one run."""

    layers: str
    """The names of the layers that were fused into it, joined by " + "."""
    kind: str
    device: str
    reason: str | None
    """Why it runs on the CPU, in a model for another device."""
    launches: int
    median_ms: float
    flops: float
    instructions: int | None
    """Only an emulated board counts them."""
    counters: dict[str, int] | None


@dataclass(frozen=True)
class Profile:
    """The time of each kernel, and of the same runs as a whole."""

    whole: Benchmark
    kernels: tuple[KernelProfile, ...]


@dataclass(frozen=True)
class LayerCheck:
    name: str
    error: float
    """The largest difference from the interpreter, as a share of the layer's largest magnitude."""
    difference: str | None
    """How the layer differs, or None if it agrees."""


@dataclass(frozen=True)
class Verification:
    """It is true if every layer agrees, so `assert tenon.verify(...)` checks a model."""

    target: str
    layers: tuple[LayerCheck, ...]
    """In the order that they are computed, with the outputs last."""

    @property
    def first_difference(self) -> LayerCheck | None:
        return next((layer for layer in self.layers if layer.difference), None)

    def __bool__(self) -> bool:
        return self.first_difference is None


@dataclass(frozen=True)
class TypeScore:
    """How the first output in one number type compares with that of the model as it is."""

    dtype: str
    accuracy: float | None
    """The share of samples whose best class is their label, if there are labels."""
    agreement: float
    """The share whose best class is the same as in the model as it is."""
    error: float
    """The root mean square of the differences, as a share of that of the values."""
    largest_error: float
    weight_bytes: int | None
    """None for the interpreter, which has no artifact."""


@dataclass(frozen=True)
class Comparison:
    output: str
    samples: int
    types: tuple[TypeScore, ...]
    """The first is "float32", the model as it is."""


@dataclass(frozen=True)
class TunedKernel:
    """The times are for all the places where the model uses the kernel."""

    layers: str
    kind: str
    key: str
    """What identifies the kernel in the records."""
    knobs: str | None
    """The settings that were kept, or None if none has beaten the default."""
    places: int
    candidates: int
    untuned_ms: float
    tuned_ms: float


@dataclass(frozen=True)
class Tuning:
    """The counts include what earlier searches left in the records. With nothing to tune, the times are None."""

    target: str
    threads: int
    candidates: int
    kept: int
    unconfirmed: int
    """Candidates that won alone, but have not yet won in the whole model."""
    untuned_ms: float | None
    tuned_ms: float | None
    kernels: tuple[TunedKernel, ...]
