"""Models in "f16-compute", on the ARM tiers that have half arithmetic and on those that don't."""

from dataclasses import replace

import numpy as np
import pytest
from support import cli, normal

from compiler.running import assert_close, interpreted, on_every_tier, on_onnxruntime
from compiler.sketch import Sketch, gru_weights

_SCALES = np.float32([[1], [1e-25], [1e-6], [7e4], [1e30], [0], [1], [1]])
_IN_FLOATS = {"depthwise", "tiny", "huge_weights"}


def products(path):
    """Each way for a tile's sums to end, and the ranges that half floats can't hold."""
    g = Sketch()
    image, wave = g.input("image", normal(1, 30, 7, 9)), g.input("wave", normal(1, 1, 200))
    for name, source, shape, options in [
        ("square", image, (18, 30, 3, 3), {"pads": [1, 1, 1, 1], "strides": [1, 2]}),
        ("grouped", image, (32, 15, 1, 2), {"dilations": [1, 2], "group": 2}),
        ("depthwise", image, (30, 1, 3, 3), {"group": 30}),
        ("filters", wave, (20, 1, 25), {"strides": [4]}),
    ]:
        g.add("Conv", source, normal(*shape), normal(shape[0]), to_=name, name=name, **options)
    scaled = normal(8, 37) * _SCALES
    scaled[6, 5] = np.nan
    for name, x, weights in [
        ("tall", normal(11, 46), normal(46, 44)),
        ("long_row", normal(1, 403), normal(403, 139)),
        ("tiny", normal(2, 5), normal(5, 4)),
        ("scaled", scaled, normal(37, 19)),
        ("one_sign", np.full((2, 3000), 1000), np.full((3000, 16), 32)),
        ("huge_weights", normal(3, 40), np.full((40, 16), 60000)),
    ]:
        g.add(
            "MatMul", g.input(f"{name}_x", np.float32(x)), np.float32(weights), to_=name, name=name
        )
    frames = g.input("frames", normal(4, 1, 10))
    g.add("GRU", frames, *gru_weights(10, 24), to_="gru", name="gru", hidden_size=24)
    return replace(g.save(path), precision="f16-compute"), g.inputs


def by_row(outputs):
    """So that each scale is judged on its own."""
    return outputs | {"scaled": outputs["scaled"] / np.where(_SCALES, _SCALES, 1)}


@pytest.mark.parametrize("abi", ["arm64-v8a", "armeabi-v7a"])
def test_half_sums_stay_near_float32_and_other_tiers_compute_f16(tmp_path, need, abi):
    file, inputs = products(tmp_path / "m.onnx")
    tiers = {tier: by_row(x) for tier, x in on_every_tier(need, abi, file, inputs).items()}
    halves, floats = tiers["neon-fp16"], tiers["neon-dot"]
    assert_close(floats, by_row(interpreted(replace(file, precision="f16"), inputs)), 1e-5)
    assert_close(halves, by_row(on_onnxruntime(file.path, inputs)), 5e-3)
    rounded = {
        x
        for x in halves
        if np.nanmax(abs(halves[x] - floats[x])) > 1e-5 * np.nanmax(abs(floats[x]))
    }
    assert rounded == halves.keys() - _IN_FLOATS - {"one_sign"}


def test_the_tiers_share_their_weights_and_verify_passes(tmp_path, need):
    need("qemu-aarch64")
    g = Sketch()
    hidden = g.add("Relu", g.add("MatMul", g.input("x", normal(16, 20)), normal(20, 192)))
    g.add("MatMul", hidden, abs(normal(192, 64)))  # terms of one sign round the most
    path, options = (
        g.save(tmp_path / "m.onnx").path,
        ("--precision", "f16-compute", "--target", "arm64"),
    )
    cli("generate", path, *options, "-o", tmp_path / "out")
    assert next(tmp_path.glob("out/**/*.bin")).stat().st_size < 2.05 * (20 * 192 + 192 * 64)
    assert "neon-fp16" in cli("verify", path, *options, "--device", "qemu").stdout
