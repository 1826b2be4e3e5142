"""Valid ONNX models with one or two changes each: to a number, a name, a type or a connection."""

import functools

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

INTEGERS = (
    0,
    0,
    1,
    -1,
    -1,
    -2,
    2,
    3,
    7,
    -7,
    100,
    65536,
    2**31 - 1,
    2**31,
    -(2**31),
    2**63 - 1,
    -(2**63),
)
FLOATS = (0.0, -1.0, 0.3, 2.0, 1e-40)
WORDS = """
    SAME_UPPER SAME_LOWER VALID NOTSET constant reflect edge wrap nearest linear cubic forward
    reverse bidirectional add mul max none tanh Relu Sigmoid DCR CRD floor ceil asymmetric
    align_corners ij->ji ...
"""
MUTATIONS = []


@functools.cache
def schemas(opset):
    names = sorted({schema.name for schema in onnx.defs.get_all_schemas()})
    return {x: onnx.defs.get_schema(x, opset) for x in names if onnx.defs.has(x, opset)}


def mutation(change):
    """One that is marked several times is drawn that much more often."""
    MUTATIONS.append(change)
    return change


def one_of(rng, choices):
    """Raises ValueError if there are none."""
    return choices[rng.integers(len(choices))]


def graphs_in(graph):
    inner = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return [graph, *(x for body in inner for x in graphs_in(body))]


def other_integer(rng, old):
    near = int(np.clip(old, -(2**62), 2**62)) + one_of(rng, (1, -1))
    return near if rng.random() < 0.4 else one_of(rng, INTEGERS)


def change_list(rng, items, other):
    """One item is replaced, dropped, repeated or moved."""
    values, at, way = list(items), rng.integers(len(items)), rng.random()
    if way < 0.64:
        values[at] = other(values[at])
    elif way < 0.76:
        del values[at]
    else:
        values.insert(rng.integers(len(values)), values[at] if way < 0.88 else values.pop(at))
    del items[:]
    items.extend(values)


@mutation
@mutation
@mutation
def attribute(rng, model, graph):
    a = one_of(rng, [a for node in graph.node for a in node.attribute])
    if a.type == AttributeProto.INT:
        a.i = other_integer(rng, a.i)
    elif a.type == AttributeProto.FLOAT:
        a.f = one_of(rng, FLOATS)
    elif a.type == AttributeProto.STRING:
        a.s = one_of(rng, WORDS.split()).encode()
    elif a.ints:
        change_list(rng, a.ints, functools.partial(other_integer, rng))
    else:
        a.type = rng.integers(len(AttributeProto.AttributeType.keys()))


@mutation
@mutation
def more_or_fewer_attributes(rng, model, graph):
    node, number = one_of(rng, graph.node), other_integer(rng, 1)
    name, formal = one_of(
        rng, sorted(schemas(model.opset_import[0].version)[node.op_type].attributes.items())
    )
    if given := [a for a in node.attribute if a.name == name]:
        node.attribute.remove(given[0])
        return
    single = {"INT": number, "FLOAT": one_of(rng, FLOATS), "STRING": one_of(rng, WORDS.split())}
    value = single[formal.type.name.removesuffix("S")]
    listed = [value] * rng.integers(1, 5) if formal.type.name.endswith("S") else value
    node.attribute.append(helper.make_attribute(name, listed))


def a_tensor(rng, graph):
    held = (a.t for node in graph.node for a in node.attribute if a.HasField("t"))
    return one_of(rng, [*graph.initializer, *held])


@mutation
@mutation
@mutation
def tensor(rng, model, graph):
    proto, way = a_tensor(rng, graph), rng.random()
    array = numpy_helper.to_array(proto).copy()
    if way < 0.55:
        at = rng.integers(array.size)
        is_float = array.dtype.kind == "f"
        new = one_of(rng, FLOATS) if is_float else other_integer(rng, int(array.flat[at]))
        array.flat[at] = np.array(new).astype(array.dtype)
    elif way < 0.9:
        shape = list(array.shape or [1])
        change_list(rng, shape, lambda n: one_of(rng, (0, 1, n + 1, n // 2, 2 * n)))
        array = np.resize(array, shape)
    else:
        array = array.astype(one_of(rng, ("f4", "f8", "i8", "i4", "u1", "?")))
    proto.CopyFrom(numpy_helper.from_array(array, proto.name))


@mutation
def tensor_header(rng, model, graph):
    proto = a_tensor(rng, graph)
    if rng.random() < 0.5:
        change_list(rng, proto.dims, functools.partial(other_integer, rng))
    else:
        proto.data_type = rng.integers(len(TensorProto.DataType.keys()) + 1)


@mutation
@mutation
def port(rng, model, graph):
    kind = one_of(rng, graph.input).type.tensor_type
    if rng.random() < 0.25:
        kind.elem_type = rng.integers(len(TensorProto.DataType.keys()) + 1)
        return
    sizes = [size.dim_value for size in kind.shape.dim]
    change_list(rng, sizes, functools.partial(other_integer, rng))
    kind.CopyFrom(helper.make_tensor_type_proto(kind.elem_type, sizes).tensor_type)


@mutation
@mutation
def connection(rng, model, graph):
    node = one_of(rng, graph.node)
    names = [x.name for x in (*graph.input, *graph.initializer)]
    names += ["", *(name for other in graph.node for name in other.output)]
    ends = node.input if rng.random() < 0.8 else node.output
    change_list(rng, ends, lambda _: one_of(rng, names))


@mutation
def operator(rng, model, graph):
    """To one that takes as many inputs, and the same attributes."""
    node = one_of(rng, graph.node)
    suitable = [
        name
        for name, x in schemas(model.opset_import[0].version).items()
        if x.min_input <= len(node.input) <= x.max_input
        and all(a.name in x.attributes for a in node.attribute)
    ]
    node.op_type = one_of(rng, suitable)


@mutation
def opset(rng, model, graph):
    one_of(rng, model.opset_import).version = rng.integers(7, 26)


@mutation
def any_byte(rng, model, graph):
    data = bytearray(model.SerializeToString())
    # The nodes come first, and the ports last.
    data[rng.integers(-min(len(data), 200), min(len(data), 600))] = rng.integers(256)
    model.CopyFrom(onnx.load_model_from_string(bytes(data)))


def mutant(model, seed):
    rng, changed = np.random.default_rng(seed), onnx.ModelProto()
    changed.CopyFrom(model)
    left = one_of(rng, (1, 1, 1, 2))
    for _ in range(100):
        try:
            with np.errstate(all="ignore"):
                one_of(rng, MUTATIONS)(rng, changed, one_of(rng, graphs_in(changed.graph)))
        except Exception:  # the model has no part of that kind
            continue
        if not (left := left - 1):
            break
    return changed
