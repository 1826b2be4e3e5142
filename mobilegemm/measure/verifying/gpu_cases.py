"""Cases for what the CPU's don't reach on a GPU: its tiles, its slices and its launches."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mobilegemm.layers.gru import GruForm
from mobilegemm.layers.lstm import LstmForm
from mobilegemm.layers.precisions import PRECISIONS
from mobilegemm.measure.cases.embedding import Gather
from mobilegemm.measure.cases.gemm import Gemm, Linear
from mobilegemm.measure.cases.qgemm import QGemm
from mobilegemm.measure.cases.recurrent import Recurrent
from mobilegemm.measure.verifying.case import Case

_LARGE_TILES: dict[str, Any] = {"gpu_schedule": {"busy": 1}}
_MOST_SLICES: dict[str, Any] = {"gpu_schedule": {"busy": 1 << 20}}


def gpu_checks() -> Iterator[Case]:
    for how in (_LARGE_TILES, _MOST_SLICES):
        for m in (1, 75):
            # A size that is whole quads is loaded as aligned vectors.
            for n, k in ((264, 132), (263, 131)):
                yield Gemm(m, n, k, c="padded", alpha=0.7, beta=-1.5).case(**how)
                yield Gemm(m, n, k, b="transposed").case(**how)
            for precision in PRECISIONS:
                yield Linear(m, 263, 132, activation="tanh", precision=precision).case(**how)
            yield QGemm(m, 67, 517, a_zero=3, per_column=True, requant="shift").case(**how)
        # A batched A with a broadcast B, and planes of 3 rows whose two sides' padding differs.
        yield Gemm(3, 18, 40, "padded", "dense", "ld=25", a_batch=(2, 3)).case(**how)
        for form in (
            GruForm(3, 261),
            GruForm(3, 261, reset_after=False),
            LstmForm(3, 261),
            LstmForm(3, 261, proj_size=70),
        ):
            # Too wide for one group, so each step is a launch.
            yield Recurrent(form, 2, 2, lengths=(2, 1)).case(**how)
            yield Recurrent(replace(form, hidden=130), 3).case(**how)
    for b in ("dense", "transposed"):
        yield Gemm(1, 516, 260, b=b).case(**_MOST_SLICES)
    for precision in PRECISIONS:
        yield Recurrent(GruForm(5, 34, reset_after=False), 3, 2, precision, precision).case()
    # More frames than one launch takes.
    yield Recurrent(GruForm(2, 3, direction="bidirectional"), 259, 2, lengths=(259, 100)).case()
    yield Recurrent(LstmForm(2, 3, direction="reverse"), 259, 2, lengths=(259, 100)).case()
    # More axes than the kernel takes.
    yield Gather(4, 3, 5, "padded", "spaced", dtype="float16", planes=(2, 3, 2)).case()
