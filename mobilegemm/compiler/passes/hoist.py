"""Taking out of a loop the work that doesn't wait on an earlier step.

A recurrent cell that is spelled out multiplies each frame by its input weights within the loop.
Before the loop, that is one large product, which reads those weights once.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from mobilegemm.compiler.affine import Loop
from mobilegemm.compiler.expression import Buffer, Ref, total
from mobilegemm.compiler.graph import Fold, Graph, Nest, users

_MOST_ELEMENTS = 1 << 22
"""Of a value that is kept for every step."""


def _waiting(nests: Sequence[Nest], loop: Loop) -> set[Buffer]:
    """The buffers that must be written step by step."""
    last_written = {nest.out.buffer: n for n, nest in enumerate(nests)}
    waiting = {
        nest.out.buffer
        for nest in nests
        if len(nest.within) > 1
        or nest.shift is not None
        or (not nest.out.at.stride(loop) and nest.out.buffer.size * loop.extent > _MOST_ELEMENTS)
    }
    for n, nest in enumerate(nests):
        waiting |= {x.data.buffer for x in nest.loads if last_written.get(x.data.buffer, -1) >= n}
    while more := {
        nest.out.buffer
        for nest in nests
        if nest.out.buffer not in waiting and any(x.data.buffer in waiting for x in nest.loads)
    }:
        waiting |= more
    return waiting


def _changes(nest: Nest, loop: Loop, changing: set[Buffer]) -> bool:
    places = [ref.at for ref in nest.refs] + [x.data for x in nest.parts if x.op == "position"]
    return any(at.stride(loop) for at in places) or any(x.buffer in changing for x in nest.refs)


def _for_all_steps(nest: Nest, loop: Loop) -> Nest:
    steps = Loop.over(loop.count)
    nest = replace(nest.substituted({loop: steps.index}), within=())
    if nest.out.buffer.role != "fault":
        return replace(nest, loops=(steps, *nest.loops))
    fold = nest.fold or Fold("max", (), nest.value)
    return replace(nest, value=total(True), fold=fold._replace(loops=(steps, *fold.loops)))


def _hoisted(nests: list[Nest], loop: Loop, uses: dict[Buffer, list[int]]) -> list[Nest]:
    waiting, changing = _waiting(nests, loop), set[Buffer]()
    free = [nest for nest in nests if nest.out.buffer not in waiting]
    if not any(nest.is_product for nest in free):
        return nests
    for nest in free:
        changing |= {nest.out.buffer} if _changes(nest, loop, changing) else set()
    rewritten = {x.out.buffer for x in free if not x.out.at.stride(loop)} & changing
    wider = {
        x: Buffer.of((loop.count, *x.extents), x.dtype) for x in rewritten if x.role != "fault"
    }
    own_uses = users(nests)
    if any(len(uses[x]) > len(own_uses[x]) for x in wider):
        return nests

    def at_own_step(ref: Ref) -> Ref:
        buffer = ref.buffer
        return Ref(wider[buffer], ref.at + loop.index * buffer.size) if buffer in wider else ref

    before = [
        _for_all_steps(nest.redirected(at_own_step), loop)
        if nest.out.buffer in changing
        else replace(nest, within=())
        for nest in free
    ]
    return before + [nest.redirected(at_own_step) for nest in nests if nest.out.buffer in waiting]


def hoist(graph: Graph) -> Graph:
    nests, uses = list[Nest](), users(graph.every_nest)
    for within, group in itertools.groupby(graph.nests, lambda nest: nest.within[:1]):
        body = list(group)
        nests += _hoisted(body, within[0], uses) if within else body
    return replace(graph, nests=tuple(nests))
