"""mg.Embedding."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from support import assert_matches, failures, in_layout, layouts, normal

import mobilegemm as mg
from mobilegemm.codegen.library import library_sources
from mobilegemm.devices.local import Host
from mobilegemm.hardware.target import host_target
from mobilegemm.measure.cases.embedding import SUITES
from mobilegemm.measure.verifying.case import laid_out
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.reference import embedding as reference
from mobilegemm.toolchain.build import build_sources

precisions = st.sampled_from(["f32", "f16", "int8"])
id_types = st.sampled_from([np.int32, np.int64])
row_shapes = st.lists(st.sampled_from([0, 1, 2, 3, 17]), min_size=1, max_size=3)
WEIGHT = normal(10, 6)


def random_ids(rows, *shape, dtype=np.int64, layout="dense"):
    ids = np.random.default_rng([rows, *shape]).integers(0, rows, shape).astype(dtype)
    return in_layout(ids, layout, -1) if shape else ids


def check_into(layout, call, expected):
    """Checks the call with no output, and with one whose gaps must stay as they are."""
    assert_matches(call(), expected)
    shape = expected.values.shape
    out = in_layout(np.zeros(shape, np.float32), layout, 77)
    assert call(out=out) is out
    assert_matches(out, expected)
    out[...] = 77
    assert (out.base == 77).all()


def stored(weight, precision):
    table = reference.stored(weight, precision)
    return table._replace(values=table.values.astype(np.float32))


@given(row_shapes, st.lists(st.integers(0, 4), max_size=3), precisions, id_types, *[layouts] * 3)
def test_lookup_on_any_views(row, id_shape, precision, dtype, of_table, of_ids, of_out):
    weight = normal(7, *row, layout=of_table)
    ids = random_ids(7, *id_shape, dtype=dtype, layout=of_ids)
    table, expected = (
        mg.Embedding(weight, precision),
        reference.lookup(stored(weight, precision), ids),
    )
    check_into(of_out, lambda **out: table(ids, **out), expected)


@given(row_shapes, st.sampled_from(["f16", "int8"]), layouts, layouts)
def test_a_small_table_is_read_where_it_lies(row, precision, of_table, of_out):
    values, scales = reference.stored(normal(7, *row), precision)
    weight, ids = laid_out(values, of_table, 99), random_ids(7, 3, 4)
    table = mg.Embedding(weight, precision, scales=scales)
    weight[3] = 5
    changed = reference.Table(weight.astype(np.float32), scales)
    check_into(of_out, lambda **out: table(ids, **out), reference.lookup(changed, ids))
    check_into(of_out, lambda **out: table.bag(ids, **out), reference.bag(changed, ids))


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i2", "f2", "i8", "f8", "g", "c16", "S3", "U5", "M8[s]", "i1,f8"]
)
def test_the_default_precision_keeps_any_element_type(dtype):
    weight, ids = np.arange(120).reshape(6, 4, 5).astype(dtype)[:, ::2, 1:], random_ids(6, 2, 3)
    table, out = mg.Embedding(weight), np.zeros((2, 4, 2, 9), dtype)[:, 1:, :, ::-2][..., 1:]
    for result in (table(ids), table(ids, out)):
        assert result.dtype == weight.dtype
        np.testing.assert_array_equal(result, weight[ids])


@given(
    row_shapes,
    st.lists(st.sampled_from([0, 1, 2, 5, 256, 300]), max_size=5),
    st.sampled_from(["sum", "mean"]),
    precisions,
    id_types,
    *[layouts] * 3,
)
def test_bags_on_any_views(row, lengths, mode, precision, dtype, of_table, of_ids, of_out):
    weight, offsets = normal(7, *row, layout=of_table), np.cumsum([0, *lengths], dtype=dtype)[:-1]
    table, as_stored = mg.Embedding(weight, precision), stored(weight, precision)
    ids = random_ids(7, sum(lengths), dtype=dtype, layout=of_ids)
    expected = reference.bag(as_stored, ids, offsets, mode)
    check_into(of_out, lambda **out: table.bag(ids, offsets, mode, **out), expected)
    square = random_ids(7, len(lengths), sum(lengths[:1]), dtype=dtype, layout=of_ids)
    expected = reference.bag(as_stored, square, mode=mode)
    check_into(of_out, lambda **out: table.bag(square, mode=mode, **out), expected)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_bags_agree_with_pytorch(mode):
    weight, ids, offsets = normal(50, 100), random_ids(50, 40), np.array([0, 0, 3, 3, 39, 40])
    for arguments in ((ids, offsets), (ids.reshape(5, 8), None)):
        given_ids, starts = (None if x is None else torch.from_numpy(x) for x in arguments)
        wanted = torch.nn.functional.embedding_bag(
            given_ids, torch.tensor(weight), starts, mode=mode
        )
        # A mode that was read from a file is not the same string object as one in the source.
        actual = mg.Embedding(weight).bag(*arguments, mode.encode().decode())
        np.testing.assert_allclose(actual, wanted, atol=1e-5)


@pytest.mark.parametrize("precision, error", [("f16", 2**-11), ("int8", 0.5001 / 127)])
def test_lower_precisions_keep_each_row_to_its_own_scale(precision, error):
    weight = normal(3000, 100) * np.logspace(-2, 3, 3000, dtype=np.float32)[:, None]
    weight[1], weight[2, 5] = 0, np.nan
    table = mg.Embedding(weight, precision)
    result = table(np.arange(3000))
    assert result.dtype == np.float32 and table.weight.nbytes <= weight.nbytes / 2
    assert not result[1].any() and np.isnan(result[2, 5]) and np.isnan(table.bag([[2, 3]])[0, 5])
    assert (np.abs(result - weight).max(1) <= error * np.abs(weight).max(1))[3:].all()


def test_every_half_expands_exactly():
    weight = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(-1, 64)
    np.testing.assert_array_equal(mg.Embedding(weight, "f16")(np.arange(1024)), weight)


@pytest.mark.parametrize("offset", [0, 1])
def test_a_mapped_table_is_used_in_place(tmp_path, offset):
    weight, path, ids = normal(4000, 256), tmp_path / "table", random_ids(4000, 2, 3)
    path.write_bytes(bytes(offset) + weight.tobytes())
    mg.Embedding(WEIGHT)
    tracemalloc.start()
    table = mg.Embedding(np.memmap(path, np.float32, "r", offset, weight.shape))
    rows, sums = table(ids), table.bag(ids)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weight.nbytes / 10
    np.testing.assert_array_equal(rows, weight[ids])
    assert_matches(sums, reference.bag(reference.Table(weight), ids))


def test_reshaping_the_callers_array_leaves_the_layer_alone():
    weight = WEIGHT.copy()
    table = mg.Embedding(weight)
    weight.resize(60)
    table.weight.resize(60)
    np.testing.assert_array_equal(table([9]), WEIGHT[[9]])


def test_lists_scalars_and_negative_ids():
    table = mg.Embedding(WEIGHT, negative_ids=True)
    for ids in (3, -1, np.int64(9), np.int32(-1), [[0, -10]], [], range(-10, 10)):
        np.testing.assert_array_equal(table(ids), WEIGHT[np.asarray(ids, int)])
    np.testing.assert_array_equal(table.bag([-1, 0], [0, 1]), WEIGHT[[9, 0]])
    with pytest.raises(IndexError, match=r"ids\[1\] is -11, but must be from -10 to 9"):
        table([0, -11])
    for bad in (10, 1 << 63, -(1 << 70)):
        with pytest.raises(IndexError, match=f"ids is {bad}, but"):
            table(bad)


@pytest.mark.parametrize("bad", [-1, 10, 1 << 32, (1 << 32) + 1, -(1 << 63), (1 << 63) - 1])
@pytest.mark.parametrize("precision", ["f32", "int8"])
@pytest.mark.parametrize("layout", ["dense", "padded"])
def test_a_bad_id_is_named_and_nothing_is_written(bad, precision, layout):
    table, ids = mg.Embedding(WEIGHT, precision), random_ids(10, 3, 400, layout=layout)
    ids[2, 300] = bad
    for call, out in ((table, np.ones((3, 400, 6), "f4")), (table.bag, np.ones((3, 6), "f4"))):
        with pytest.raises(IndexError, match=rf"ids\[2, 300\] is {bad}, but must be from 0 to 9"):
            call(ids, out=out)
        assert (out == 1).all()


def test_an_output_may_overlap_the_table_or_the_ids():
    weight, ids = WEIGHT.copy(), np.arange(10)[::-1]
    mg.Embedding(weight)(ids, weight)
    np.testing.assert_array_equal(weight, WEIGHT[::-1])
    mg.Embedding(weight).bag(ids[:, None], out=weight)
    np.testing.assert_array_equal(weight, WEIGHT)
    numbers, memory = np.arange(1000).reshape(-1, 1)[::-1], np.arange(1001)
    mg.Embedding(numbers)(memory[:-1], memory[1:, None])
    np.testing.assert_array_equal(memory[1:], numbers[:, 0])


def test_threads_give_the_same_bits():
    table, ids = mg.Embedding(normal(500, 200)), random_ids(500, 37, 150)
    alone = table(ids), table.bag(ids, mode="mean")
    mg.set_num_threads(3)
    try:
        shared = table(ids), table.bag(ids, mode="mean")
    finally:
        mg.set_num_threads(1)
    assert all(np.array_equal(one, other) for one, other in zip(alone, shared, strict=True))


@pytest.mark.parametrize(
    "file, old, new, message",
    [
        ("embedding.c", "resume = at > start", "resume = false", "values are wrong"),
        ("ids.c", "id < rows) continue", "id <= rows) continue", "a bad id was accepted"),
    ],
)
def test_verify_notices_a_broken_kernel(file, old, new, message):
    whole = host_target()
    recipe = Recipe(whole)
    sources = library_sources(recipe)
    assert old in sources.files[file]
    sources.files[file] = sources.files[file].replace(old, new)
    checks = {whole.tiers[0]: list(SUITES[0].checks(recipe, whole.isas[0]))}
    found = failures(Host(), build_sources(recipe, sources), checks)
    assert any(message in failure.problem for _, failure in found)


def repeated(shape, strides):
    return as_strided(np.zeros(100, np.float32), shape, strides)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda t: mg.Embedding(normal(5)), ValueError, "at least two axes"),
        (lambda t: mg.Embedding([[None]]), TypeError, "plain values"),
        (lambda t: mg.Embedding(WEIGHT.astype(">f4")), TypeError, "byte order"),
        (lambda t: mg.Embedding(WEIGHT, "f8"), ValueError, "precision is 'f8'"),
        (lambda t: mg.Embedding([[1]], "f16"), TypeError, "weight is int64"),
        (lambda t: mg.Embedding([[1e5]], "f16"), ValueError, "holds 100000.0"),
        (lambda t: mg.Embedding(WEIGHT.astype("i1"), "int8"), TypeError, "needs scales"),
        (lambda t: mg.Embedding(WEIGHT, scales=normal(10)), ValueError, "must be 'int8'"),
        (lambda t: mg.Embedding(np.int8([[1]]), "int8", scales=[1.0, 2]), ValueError, "scales has"),
        (lambda t: mg.Embedding(WEIGHT[:0])([0]), IndexError, "no rows"),
        (lambda t: mg.Embedding(np.int8([[1]])).bag([[0]]), TypeError, "table is int8"),
        (lambda t: t([1.0]), TypeError, "ids is float64"),
        (lambda t: t(np.array([True])), TypeError, "ids is bool"),
        (lambda t: t(np.array([1], ">i8")), TypeError, "other byte order"),
        (lambda t: t(None), TypeError, "ids is None"),
        (lambda t: t([1], np.zeros((1, 6))), TypeError, "out is float64"),
        (lambda t: t([1], normal(2, 6)), ValueError, r"must have shape \(1, 6\)"),
        (lambda t: t([1], np.broadcast_to(normal(6), (1, 6))), ValueError, "read-only"),
        (lambda t: t(np.arange(2), repeated((2, 6), (8, 4))), ValueError, "distinct"),
        (lambda t: t(random_ids(9, 2, 2), repeated((2, 2, 6), (0, 24, 4))), ValueError, "distinct"),
        (lambda t: t.bag(np.arange(3)), ValueError, "two without"),
        (lambda t: t.bag([[1]], [0]), ValueError, "one axis with offsets"),
        (lambda t: t.bag(random_ids(9, 2, 2), mode="max"), ValueError, "mode is 'max'"),
        (lambda t: t.bag(np.arange(3), np.array([1])), ValueError, r"offsets\[0\] is 1"),
        (lambda t: t.bag(np.arange(3), np.array([0, 4])), IndexError, r"offsets\[1\] is 4"),
        (lambda t: t.bag(np.arange(3), np.array([0, 2, 1])), ValueError, r"offsets\[2\] is 1"),
        (lambda t: t.bag(np.arange(3), np.array([0, 1 << 32])), IndexError, "only 3 ids"),
    ],
)
def test_bad_arguments_are_explained(call, error, message):
    with pytest.raises(error, match=message):
        call(mg.Embedding(WEIGHT))
