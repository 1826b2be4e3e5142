"""Embedding lookups and bags."""

import itertools

import numpy as np
import torch
from numpy.typing import NDArray

import mobilegemm as mg
from benchmarks import draw
from benchmarks.harness import Contender, Report
from mobilegemm.measure.verifying.case import laid_out
from mobilegemm.reference import embedding as reference

TABLES = ((30000, 256), (10000, 64), (20000, 100))
COUNTS = (1, 32, 4096)
BAGS = ((1, 1), (1, 32), (4, 8), (128, 32), (1024, 4), (1, 4096))
"""How many, and how long."""


def operands(
    rows: int, columns: int, layout: str, *ids: int
) -> tuple[NDArray[np.float32], NDArray[np.int64], str]:
    """The table, the ids and the table's name."""
    rng = np.random.default_rng([rows, columns, *ids])
    weight = laid_out(rng.standard_normal((rows, columns), np.float32), layout)
    name = f"{rows}x{columns}" + ("" if layout == "dense" else f" {draw.initials(layout)}")
    return weight, rng.integers(0, rows, ids), name


def compare_lookup(
    report: Report, rows: int, columns: int, count: int, layout: str = "dense"
) -> None:
    weight, ids, name = operands(rows, columns, layout, count)
    table, take, out = mg.Embedding(weight), weight.take, np.empty((count, columns), np.float32)
    case, expected = f"{count} of {name}", reference.lookup(reference.Table(weight), ids)
    ours, peers = Contender(lambda: table(ids)), {"take": Contender(lambda: take(ids, 0))}
    if not weight.flags.c_contiguous:  # take would copy the whole table first
        peers["index"] = Contender(lambda: weight[ids])
    report.compare("lookup", case, expected, ours, peers)
    # To check its ids, take writes to a copy of out. With "clip" it does neither.
    peers["take.clip"] = Contender(lambda: take(ids, 0, out, "clip"))
    report.compare("lookup, out=", case, expected, Contender(lambda: table(ids, out)), peers)


def lookup(report: Report) -> None:
    for table, count in itertools.product(TABLES, COUNTS):
        compare_lookup(report, *table, count)


def compare_bag(
    report: Report, rows: int, columns: int, bags: int, length: int, layout: str = "dense"
) -> None:
    weight, ids, name = operands(rows, columns, layout, bags, length)
    flat, offsets = ids.ravel(), np.arange(bags) * length
    bag, take, add = mg.Embedding(weight).bag, weight.take, np.add.reduce
    # This is what torch.nn.functional.embedding_bag calls once it has checked its arguments.
    torch_bag, tensors = torch.embedding_bag, [torch.from_numpy(x) for x in (weight, flat, offsets)]
    peers = {
        "torch": Contender(lambda: torch_bag(*tensors), lambda: torch_bag(*tensors)[0]),
        "numpy": Contender(lambda: add(take(ids, 0), 1)),
    }
    if not weight.flags.c_contiguous:
        peers["numpy"] = Contender(lambda: add(weight[ids], 1))
    case = f"{bags}x{length} of {name}"
    expected = reference.bag(reference.Table(weight), ids)
    report.compare("bag", case, expected, Contender(lambda: bag(flat, offsets)), peers)


def bag(report: Report) -> None:
    torch.set_num_threads(1)
    with torch.inference_mode():
        for table, bags in itertools.product(TABLES, BAGS):
            compare_bag(report, *table, *bags)


def compare_packing(report: Report, rows: int, columns: int, layout: str) -> None:
    weight, _, name = operands(rows, columns, layout)
    tensor = torch.from_numpy(weight)
    peers = {
        "f16": {"numpy": lambda: weight.astype(np.float16, "C"), "torch": tensor.half},
        "int8": {"torch": lambda: torch.ops.quantized.embedding_bag_byte_prepack(tensor)},
    }
    for precision, runs in peers.items():
        ours = Contender(lambda precision=precision: mg.Embedding(weight, precision))
        others = {peer: Contender(run) for peer, run in runs.items()}
        report.compare(f"make {precision} table", name, None, ours, others)


def sweep(report: Report) -> None:
    torch.set_num_threads(1)
    rng = draw.generator("embedding")
    with torch.inference_mode():
        for _ in range(30):
            rows, columns, layout = draw.size(rng, 4096), draw.size(rng), rng.choice(draw.LAYOUTS)
            compare_lookup(report, rows, columns, draw.size(rng, 4096), layout)
            compare_bag(report, rows, columns, draw.size(rng, 256), draw.size(rng, 64), layout)


def packing(report: Report) -> None:
    torch.set_num_threads(1)
    for rows, columns in ((29, 256), (10000, 64), (5000, 300), (30000, 256)):
        compare_packing(report, rows, columns, "dense")


FEATURES = {"lookup": lookup, "bag": bag, "embedding-sweep": sweep, "embedding-packing": packing}
