"""Finds the K loop in AMDGPU assembly."""

import re
from typing import Any

import networkx


def _flow_graph(assembly: str) -> tuple[Any, list[list[tuple[int, str]]]]:
    blocks: list[list[tuple[int, str]]] = [[]]
    labels, jumps, graph = {}, [], networkx.DiGraph()
    for number, text in enumerate(assembly.splitlines(), start=1):
        words = text.partition(";")[0].split()
        if words and re.fullmatch(r"\.LBB\w+:", words[0]):
            graph.add_edge(len(blocks) - 1, len(blocks))
            labels[words[0][:-1]] = len(blocks)
            blocks.append([])
        elif words and re.fullmatch(r"(s|v|ds|buffer|global|flat|scratch)_\w+", words[0]):
            blocks[-1].append((number, words[0]))
            if words[0].startswith(("s_branch", "s_cbranch", "s_endpgm")):
                jumps += [(len(blocks) - 1, label) for label in words[1:2]]
                if words[0].startswith("s_cbranch"):
                    graph.add_edge(len(blocks) - 1, len(blocks))
                blocks.append([])
    graph.add_edges_from((block, labels[label]) for block, label in jumps if label in labels)
    return graph, blocks


def leanest_loop(assembly: str) -> list[tuple[int, str]]:
    """The innermost loop that has the fewest instructions for each MFMA."""
    graph, blocks = _flow_graph(assembly)

    def multiplies(block: int) -> int:
        return sum(name.startswith("v_mfma") for _, name in blocks[block])

    def innermost(part: Any) -> list[set[int]]:
        found = []
        for cycle in networkx.strongly_connected_components(part):
            if part.subgraph(cycle).number_of_edges() and any(map(multiplies, cycle)):
                header = min(
                    (block for block in cycle if not cycle.issuperset(graph.predecessors(block))), default=min(cycle)
                )
                found += innermost(part.subgraph(cycle - {header})) or [cycle]
        return found

    loops = innermost(graph)
    best = min(
        loops, key=lambda loop: sum(len(blocks[b]) for b in loop) / sum(map(multiplies, loop)), default=set[int]()
    )
    return [instruction for block in sorted(best) for instruction in blocks[block]]
