"""The tables that end a run. A figure that misses its goal has a star."""

import statistics

from steps import Figures

RATIO_GOAL, NMS_GOAL, BANDWIDTH_GOAL = 2.0, 0.05, 0.7
NETWORK_ROW = "{:<14}{:>8}{:>9}{:>10}{:>10}{:>10}{:>8}{:>12}{:>7}"
DECODER_ROW = "{:<17}{:>8}{:>9}{:>10}{:>10}{:>8}{:>11}"
LEGEND = """Times are medians in ms, from a tensor on the device to one on the device, with the wait.
"compiled" is torch.compile with CUDA graphs and frozen weights, and "graph" is eager PyTorch as one CUDA graph.
Both have channels last and Tenon's precision. The ratio is the faster one's time over Tenon's.
The next ratio is from host to host.
NMS is the share of Tenon's time that goes if the detector stops before top-k and NMS."""


def cell(value: float | None, style: str, misses: bool = False) -> str:
    return "-" if value is None else format(value, style) + "*" * misses


def ratio(figures: Figures, place: str) -> float | None:
    peers = [figures[key] for peer in ("compiled", "graph") if (key := f"{peer}_{place}_ms") in figures]
    own = figures.get(f"tenon_{place}_ms")
    return float(min(peers) / own) if peers and own else None


def network_lines(results: dict[str, Figures], networks: list[str]) -> list[str]:
    lines = [
        NETWORK_ROW.format("network", "error", "ready s", "Tenon", "compiled", "graph", "ratio", "from host", "NMS")
    ]
    for name in filter(results.__contains__, networks):
        figures = results[name]
        times = [cell(figures.get(f"{engine}_device_ms"), ".3f") for engine in ("tenon", "compiled", "graph")]
        ratios = [cell(ratio(figures, place), ".2f") for place in ("device", "host")]
        nms = figures.get("nms_share")
        first = cell(figures.get("error"), ".0e"), cell(figures.get("ready_seconds"), ".1f")
        lines.append(NETWORK_ROW.format(name, *first, *times, *ratios, cell(nms, ".0%", (nms or 0) >= NMS_GOAL)))
    found = [ratio(results.get(name, {}), "device") or 0 for name in networks]
    if all(found):
        mean = statistics.geometric_mean(found)
        lines.append(f"The geometric mean is {cell(mean, '.2f', mean < RATIO_GOAL)}; the goal is {RATIO_GOAL:.0f}.")
    return [*lines, LEGEND, ""] if len(lines) > 1 else []


def decoder_lines(results: dict[str, Figures]) -> list[str]:
    lines = [DECODER_ROW.format("decoder", "error", "ready s", "prompt/s", "tokens/s", "GB/s", "bandwidth")]
    for name, figures in results.items():
        if name.startswith("decoder-"):
            styles = {"error": ".0e", "ready_seconds": ".1f", "prompt_rate": ".0f", "rate": ".0f", "gb_per_s": ".1f"}
            share = figures.get("bandwidth_share")
            cells = [cell(figures.get(key), style) for key, style in styles.items()]
            lines.append(DECODER_ROW.format(name, *cells, cell(share, ".0%", (share or 0) <= BANDWIDTH_GOAL)))
    return [*lines, "GB/s counts the weights alone, and the last column is its share of the card's peak.", ""]


def summarize(results: dict[str, Figures], networks: list[str]) -> str:
    lines = ["", *network_lines(results, networks)]
    lines += decoder_lines(results) if any(name.startswith("decoder-") for name in results) else []
    for name, figures in results.items():
        if figures["status"] != "ok":
            lines.append(f"{name}: {figures['status']}")
        if figures.get("sanitized") is False:
            lines.append(f"{name} ran without compute-sanitizer, which is missing or cannot start here")
    return "\n".join(lines)
