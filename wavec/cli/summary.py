"""The outcome of `wavec gemm`, for a person to read."""

from collections.abc import Mapping
from typing import Any

_PLACES = {
    "cpu": "this CPU ({target}, threads: {compute_units})",
    "gpu": "a {target} GPU ({compute_units} compute units)",
    "simulator": "the simulator, as {target}. It gives counts, not timings",
}


def _speed(timing: Mapping[str, Any]) -> str:
    return f"{timing['gflops']:,.1f} GFLOP/s ({timing['seconds'] * 1e3:,.3f} ms)"


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)


def summarize(outcome: Mapping[str, Any]) -> str:
    tile = "x".join(map(str, outcome["tile"]))
    rows = {
        "GEMM": "{m}x{n}x{k}, {dtype} into {out_dtype}, layout {layout}".format_map(outcome),
        "ran on": _PLACES[outcome["ran_on"]].format_map(outcome),
        "config": f"{outcome['schedule']}, tile {tile}, workgroups: {outcome['workgroups']}",
        "workspace": f"{outcome['workspace_bytes']:,} bytes",
        "result": "correct: every element is exact" if outcome["correct"] else "WRONG",
    }
    if "seconds" in outcome:
        rows["speed"] = _speed(outcome)
    if peer := outcome.get("peer"):
        rows["peer"] = f"{_speed(peer)} for {peer['name']}"
        rows["ratio"] = f"{peer['speed_ratio']:.2f} of the peer's speed"
    if counts := outcome.get("counts"):
        rows["instructions"] = _counted(counts["instructions"])
        rows["global bytes"] = _counted(counts["global_bytes"])
        rows["LDS conflicts"] = f"{counts['lds_conflict_cycles']:,} cycles"
    if "pipeline" in outcome:
        pipeline, stages = outcome["pipeline"], outcome["stages"]
        rows["pipeline"] = f"{pipeline}, {stages} stage{'s' * (stages != 1)}" if pipeline else "none"
    if predicted := outcome.get("predicted"):
        rows["predicted"] = f"{predicted['matrix_busy']:.1%} of the MFMA peak in the K loop, by a model and not timed"
        idle = _counted(predicted["idle_cycles"]) or "none"
        rows["  idle cycles"] = f"{idle}, in a turn of {predicted['turn_cycles']:,}"
        if predicted["assumptions"]:
            rows["  assuming"] = "; ".join(predicted["assumptions"])
    return "\n".join(f"{label:<15}{text}" for label, text in rows.items())
