"""The results, and their text and JSON forms."""

import statistics
from dataclasses import asdict, dataclass, field

TENON = "tenon"


@dataclass
class Timing:
    """One engine on one model, at one number of threads."""

    rounds_ms: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    error: float | None = None  # against the reference, as a share of an output's largest magnitude
    status: str = "ok"  # or "wrong" or "failed"
    reason: str = ""

    @property
    def ms(self) -> float | None:
        return statistics.median(self.rounds_ms) if self.status == "ok" else None


@dataclass
class Row:
    model: str
    threads: int
    timings: dict[str, Timing]
    reference: str | None = None  # the engine whose outputs the others were checked against
    compile_seconds: float | None = None
    flops: float | None = None

    def ratio(self, peer: str) -> float | None:
        """Above 1, Tenon is the faster."""
        ours, theirs = self.timings[TENON].ms if TENON in self.timings else None, self.timings[peer].ms
        return theirs / ours if ours and theirs else None


@dataclass
class Report:
    cpu: str
    versions: dict[str, str]  # of each engine
    peak_gflops: dict[int, float]  # by number of threads
    rows: list[Row] = field(default_factory=list)

    @property
    def peers(self) -> list[str]:
        return [engine for engine in self.versions if engine != TENON]

    def peak_share(self, row: Row, engine: str) -> float | None:
        ms = row.timings[engine].ms
        return row.flops / ms / 1e6 / self.peak_gflops[row.threads] if ms and row.flops else None

    def mean_ratio(self, peer: str, threads: int) -> float | None:
        ratios = [ratio for row in self.rows if row.threads == threads and (ratio := row.ratio(peer))]
        return statistics.geometric_mean(ratios) if ratios else None


def as_json(report: Report) -> dict[str, object]:
    rows = [
        asdict(row)
        | {
            "median_ms": {engine: timing.ms for engine, timing in row.timings.items()},
            "ratios": {peer: row.ratio(peer) for peer in report.peers},
            "peak_share": {engine: report.peak_share(row, engine) for engine in row.timings},
        }
        for row in report.rows
    ]
    means = {n: {peer: report.mean_ratio(peer, n) for peer in report.peers} for n in report.peak_gflops}
    return asdict(report) | {"rows": rows, "geometric_means": means}


def cell(value: float | None, style: str, otherwise: str = "-") -> str:
    return otherwise if value is None else format(value, style)


def table(lines: list[list[str]]) -> str:
    """In Markdown, so that it can be pasted into a page."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(
        "| " + " | ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) + " |"
        for line in [lines[0], rule, *lines[1:]]
    )


def speed_table(report: Report) -> str:
    engines = list(report.versions)
    lines = [["model", "threads", *(f"{engine} ms" for engine in engines), *(f"vs {peer}" for peer in report.peers)]]
    for threads in report.peak_gflops:
        for row in (row for row in report.rows if row.threads == threads):
            times = [cell(timing.ms, ".2f", timing.status) for timing in row.timings.values()]
            lines.append([row.model, str(threads), *times, *(cell(row.ratio(peer), ".2f") for peer in report.peers)])
        means = [cell(report.mean_ratio(peer, threads), ".2f") for peer in report.peers]
        lines.append(["geometric mean", str(threads), *[""] * len(engines), *means])
    return table(lines)


def cost_table(report: Report) -> str:
    engines = list(report.versions)
    lines = [["model", "threads", "compile s", *(f"{engine} {unit}" for unit in ("MB", "FMA") for engine in engines)]]
    for row in sorted(report.rows, key=lambda row: row.threads):
        memory = [cell(timing.peak_bytes / 1e6 if timing.ms else None, ".0f") for timing in row.timings.values()]
        shares = [cell(report.peak_share(row, engine), ".0%") for engine in engines]
        lines.append([row.model, str(row.threads), cell(row.compile_seconds, ".1f"), *memory, *shares])
    return table(lines)


def as_text(report: Report) -> str:
    versions = ", ".join(f"{engine} {version}" for engine, version in report.versions.items())
    peaks = ", ".join(f"{gflops:.0f} GFLOP/s on {threads}" for threads, gflops in report.peak_gflops.items())
    notes = [
        f"{row.model}: {engine} {timing.status}: {timing.reason}"
        for row in report.rows
        for engine, timing in row.timings.items()
        if timing.status != "ok"
    ]
    notes += [f"{row.model}: no peer ran it, so its outputs are unchecked" for row in report.rows if not row.reference]
    parts = [
        f"{report.cpu}; {versions}\nFMA peak by threads: {peaks}",
        "Median inference. A ratio above 1 means that Tenon is faster; a mean covers the models that both got right.",
        speed_table(report),
        "Tenon's cold compile; peak resident memory, less Python's own for a peer; share of the FMA peak.",
        cost_table(report),
        "\n".join(dict.fromkeys(notes)),
    ]
    return "\n\n".join(parts).rstrip()
