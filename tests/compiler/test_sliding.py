"""Long histories, which slide through memory."""

import numpy as np
import pytest
from support import normal

from compiler.running import assert_close, compiled, streamed
from compiler.sketch import Sketch
from mobilegemm.compiler.model import read_model
from mobilegemm.compiler.tiling.terms import Machine
from mobilegemm.hardware.vector import NEON_A64


def history(path, hop, dilation, groups, fixed=0):
    """A convolution over its past. The state's first `fixed` frames stay as they are."""
    g, past = Sketch(), 2 * dilation
    state = g.input("state", normal(1, 24, past))
    joined = g.add("Concat", state, g.input("x", normal(1, 24, hop)), axis=2)
    weights = normal(24, 24 // groups, 3)
    g.add("Conv", joined, weights, to_="y", dilations=[dilation], group=groups)
    parts = [g.add("Slice", joined, [a], [b], [2]) for a, b in ((0, fixed), (fixed + hop, 999))]
    g.add("Concat", *parts, to_="next", axis=2)
    g.states = {"state": "next"}
    return g.save(path)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("histories")
    forms = {"one": (1, 32, 24), "several": (5, 40, 1), "anchored": (1, 32, 24, 3)}
    return {name: history(folder / f"{name}.onnx", *form) for name, form in forms.items()}


def test_a_history_slides_only_if_all_of_it_moves(files):
    plans = {name: read_model(x).plan(Machine.of(NEON_A64)) for name, x in files.items()}
    assert [name for name, plan in plans.items() if plan.memory.slides] == ["one", "several"]


def test_results_and_states_are_right_wherever_it_has_slid_to(files):
    for name, model in compiled(files.values()).items():
        (x,), (state,) = model.inputs, model.states
        frames = [{"x": normal(*x.shape, seed=n)} for n in range(100)]
        start = {"state": normal(*state.shape)}
        for frame in frames[:7]:
            model.run(frame)
        model.set_state(start)
        for frame, expected in zip(frames, streamed(files[name], start, frames), strict=True):
            assert_close(model.run(frame), expected)
        newest = np.concatenate([frame["x"] for frame in frames], 2)[..., 3 - state.shape[2] :]
        np.testing.assert_array_equal(model.get_state()["state"][..., 3:], newest)
        model.reset()
        assert not model.get_state()["state"].any()
