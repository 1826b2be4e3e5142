"""Random stacks of layers along time, on a signal of (1, channels, time)."""

import random

import numpy as np
from support import normal

from compiler.sketch import Sketch


class RandomStack(Sketch):
    """`last` names the result. `frames` is a count of input frames that every stride divides."""

    def __init__(self, seed, length):
        super().__init__()
        self.rng = random.Random(seed)
        self.channels, self.frames = self.rng.randint(1, 5), self.rng.choice([1, 1, 2, 3])
        self.last = self.input("x", normal(1, self.channels, length))
        layers = [self.conv, self.conv, self.pool, self.pad, self.crop, self.skip, self.skip]
        layers += [self.recurrent, self.upsample, self.pointwise]
        for layer in self.rng.choices(layers, k=self.rng.randint(1, 4)):
            self.last = layer(self.last)

    def _weights(self, *shape):
        return normal(*shape, seed=len(self.weights)) * np.float32(0.4)

    def _widen(self):
        """The count of channels so far, and the new one."""
        old, self.channels = self.channels, self.rng.randint(1, 6)
        return old, self.channels

    def _window(self):
        taps, stride = self.rng.randint(1, 4), self.rng.choice([1, 1, 2, 3])
        self.frames *= stride
        pads = [self.rng.randrange(taps), self.rng.randrange(taps)]
        return {"kernel_shape": [taps], "strides": [stride], "pads": pads}

    def conv(self, x):
        window, (old, new) = self._window(), self._widen()
        weights = self._weights(new, old, *window["kernel_shape"]), self._weights(new)
        return self.add("Conv", x, *weights, dilations=[self.rng.randint(1, 2)], **window)

    def pool(self, x):
        if self.rng.random() < 0.5:
            return self.add("MaxPool", x, **self._window())
        return self.add("AveragePool", x, count_include_pad=1, **self._window())

    def pad(self, x):
        before, after, extra = (self.rng.randint(0, most) for most in (3, 2, 1))
        self.channels += extra
        return self.add("Pad", x, [0, extra, before, 0, 0, after], self.rng.choice([0.0, 0.5]))

    def crop(self, x):
        start, end = self.rng.randint(0, 2), self.rng.choice([-2, -1, 1 << 30])
        step = self.rng.choice([1, 1, 2])
        self.frames *= step
        return self.add("Slice", x, [start], [end], [2], [step])

    def skip(self, x):
        taps, dilation = self.rng.randint(1, 4), self.rng.randint(1, 3)
        before = self.rng.randint(0, (taps - 1) * dilation)
        pads = [before, (taps - 1) * dilation - before]
        weights = self._weights(self.channels, 1, taps)
        y = self.add("Conv", x, weights, pads=pads, dilations=[dilation], group=self.channels)
        if self.rng.random() < 0.6:
            return self.add(self.rng.choice(["Add", "Mul"]), x, self.add("Tanh", y))
        self.channels *= 2
        return self.add("Concat", x, y, axis=1)

    def recurrent(self, x):
        (old, new), kind = self._widen(), self.rng.choice(["RNN", "GRU", "LSTM"])
        rows = new * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
        given = [self._weights(1, *shape) for shape in [(rows, old), (rows, new), (2 * rows,)]]
        given += ["", self._weights(1, 1, new)] * (self.rng.random() < 0.3)
        y = self.add(kind, self.add("Transpose", x, perm=[2, 0, 1]), *given, hidden_size=new)
        return self.add("Transpose", self.add("Squeeze", y, [1]), perm=[1, 2, 0])

    def upsample(self, x):
        (old, new), stride = self._widen(), self.rng.randint(1, 3)
        weights = self._weights(old, new, self.rng.randint(2, 4)), self._weights(new)
        pads = [self.rng.randint(0, 1), self.rng.randint(0, 1)]
        return self.add("ConvTranspose", x, *weights, strides=[stride], pads=pads)

    def pointwise(self, x):
        if self.rng.random() < 0.5:
            return self.add("Softmax", x, axis=1)
        return self.add("Sigmoid", x)

    def summarize(self):
        """Ends the stack with a layer that leaves no axis of time."""
        if kind := self.rng.choice(["ReduceMean", "ReduceMax", None]):
            self.last = self.add(kind, self.last, axes=[2], keepdims=0)
        else:
            self.last = self.add("Gather", self.last, self.rng.choice([0, -1]), axis=2)
