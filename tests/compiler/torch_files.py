"""Exporting small PyTorch functions."""

import warnings

import torch


class Net(torch.nn.Module):
    """`function` takes the module, whose attributes are the layers, and then the inputs."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def one(layer):
    return Net(lambda m, x: m.layer(x), layer=layer)


def plain(function):
    return Net(lambda m, *inputs: function(*inputs))


def flat(m, *inputs):
    """A recurrent layer's output and final states."""
    y, state = m.layer(*inputs)
    return (y, *state) if isinstance(state, tuple) else (y, state)


def exported(path, net, examples, open_axes=None):
    """`examples` has each input's shape or value, and `open_axes` the names of those left open."""
    given = [torch.randn(x) if isinstance(x, tuple) else x for x in examples.values()]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            net.eval(),
            tuple(given),
            path,
            input_names=list(examples),
            dynamic_axes=open_axes,
            dynamo=False,
            opset_version=17,
        )
    return path
