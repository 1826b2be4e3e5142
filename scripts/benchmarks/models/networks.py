"""Models of common kinds at odd sizes, with seeded random weights. No kernel is tuned to them.

Each takes an input and then its states, and gives an output and then its next states.
"""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import tomli_w
import torch
from torch import Tensor, nn
from torch.nn import functional

Tensors = tuple[Tensor, ...]


class Network(nn.Module):
    input_shape: tuple[int, ...]
    input_type = torch.float32
    state_shapes: Sequence[tuple[int, ...]] = ()


def _behind(cache: Tensor, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The past frames with the new ones after them, and the next cache."""
    joined = torch.cat([cache, x], axis)
    return joined, joined[(*[slice(None)] * axis, slice(x.shape[axis], None))]


def _normalized(conv: nn.Module, activation: nn.Module) -> nn.Module:
    norm = nn.BatchNorm2d if conv.weight.ndim == 4 else nn.BatchNorm1d
    return nn.Sequential(conv, norm(conv.out_channels), activation)


class Mlp(Network):
    input_shape = (1, 123)

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Linear(123, 201), nn.ReLU(), nn.Linear(201, 99), nn.Tanh()),
            *(nn.Linear(99, 13), nn.Softmax(-1)),
        )

    def forward(self, x: Tensor) -> Tensors:
        return (self.layers(x),)


class Crn(Network):
    """A convolutional encoder and decoder around an LSTM, for one frame of a spectrum."""

    input_shape = (1, 1, 1, 161)
    state_shapes = ((1, 1, 1, 161), (1, 6, 1, 80), (1, 11, 1, 39), (1, 14, 1, 19))
    state_shapes += ((1, 1, 153),) * 2

    def __init__(self) -> None:
        super().__init__()
        widths = [(1, 6), (6, 11), (11, 14), (14, 17)]
        self.down = nn.ModuleList(
            _normalized(nn.Conv2d(few, many, (2, 3), (1, 2)), nn.ELU()) for few, many in widths
        )
        self.lstm = nn.LSTM(153, 153)
        self.up = nn.ModuleList(
            _normalized(
                nn.ConvTranspose2d(2 * many, few, (1, 3), (1, 2), 0, (0, int(few == 6))), nn.ELU()
            )
            for few, many in reversed(widths)
        )

    def forward(self, x: Tensor, *states: Tensor) -> Tensors:
        y, skips, caches = x, [], []
        for layer, cache in zip(self.down, states, strict=False):
            joined, cache = _behind(cache, y, 2)
            y = layer(joined)
            skips.append(y), caches.append(cache)
        y, cell = self.lstm(y.reshape(1, 1, 153), states[-2:])
        y = y.reshape(1, 17, 1, 9)
        for layer, skip in zip(self.up, reversed(skips), strict=True):
            y = layer(torch.cat([y, skip], 1))
        return x * y.sigmoid(), *caches, *cell


class Tcn(Network):
    """Depthwise blocks, as in Conv-TasNet, whose caches are far larger than their work."""

    dilations = (1, 2, 4, 8, 16, 32, 64, 128)
    input_shape = (1, 43, 1)
    state_shapes = tuple((1, 90, 2 * dilation) for dilation in dilations)

    def __init__(self) -> None:
        super().__init__()
        self.widen = nn.ModuleList(
            nn.Sequential(nn.Conv1d(43, 90, 1), nn.PReLU()) for _ in self.dilations
        )
        self.narrow = nn.ModuleList(
            nn.Sequential(
                _normalized(nn.Conv1d(90, 90, 3, dilation=dilation, groups=90), nn.PReLU()),
                nn.Conv1d(90, 43, 1),
            )
            for dilation in self.dilations
        )

    def forward(self, x: Tensor, *states: Tensor) -> Tensors:
        caches = []
        for widen, narrow, cache in zip(self.widen, self.narrow, states, strict=True):
            joined, cache = _behind(cache, widen(x), 2)
            x = x + narrow(joined)
            caches.append(cache)
        return x, *caches


class WaveNet(Network):
    """Gated, dilated convolutions of few channels, on blocks of 50 samples."""

    dilations = (1, 3, 9, 27, 81, 243)
    input_shape = (1, 1, 50)
    state_shapes = tuple((1, 10, 2 * dilation) for dilation in dilations)

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv1d(1, 10, 1), nn.Conv1d(10, 1, 1)
        self.gates = nn.ModuleList(nn.Conv1d(10, 20, 3, dilation=d) for d in self.dilations)
        self.mixes = nn.ModuleList(nn.Conv1d(10, 10, 1) for _ in self.dilations)

    def forward(self, x: Tensor, *states: Tensor) -> Tensors:
        x, caches = self.first(x), []
        for gates, mix, cache in zip(self.gates, self.mixes, states, strict=True):
            joined, cache = _behind(cache, x, 2)
            signal, gate = gates(joined).split(10, 1)
            x = x + mix(signal.tanh() * gate.sigmoid())
            caches.append(cache)
        return self.last(x), *caches


class DsCnn(Network):
    """A keyword spotter of depthwise separable convolutions, on a whole clip."""

    input_shape = (1, 1, 49, 13)

    def __init__(self) -> None:
        super().__init__()
        convs = [nn.Conv2d(1, 58, (10, 4), 2, (4, 1))]
        for _ in range(4):
            convs += [nn.Conv2d(58, 58, 3, padding=1, groups=58), nn.Conv2d(58, 58, 1)]
        self.layers = nn.Sequential(
            *(_normalized(conv, nn.ReLU()) for conv in convs),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(58, 11), nn.Softmax(-1)),
        )

    def forward(self, x: Tensor) -> Tensors:
        return (self.layers(x),)


class _Attention(nn.Module):
    """Over the new frames and a sliding cache of keys and values."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.project, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensors:
        parts = self.project(self.norm(x)).reshape(1, x.shape[1], 3, self.heads, -1)
        q, k, v = parts.permute(2, 0, 3, 1, 4).unbind()
        (k, keys), (v, values) = _behind(keys, k, 2), _behind(values, v, 2)
        weights = (q @ k.transpose(2, 3) / math.sqrt(int(q.shape[3]))).softmax(-1)
        return x + self.out((weights @ v).transpose(1, 2).reshape(x.shape)), keys, values


def _feed_forward(width: int, inner: int, activation: nn.Module) -> nn.Module:
    layers = (nn.LayerNorm(width), nn.Linear(width, inner), activation, nn.Linear(inner, width))
    return nn.Sequential(*layers)


class Conformer(Network):
    """One block, on five frames at a time."""

    input_shape = (1, 5, 84)
    state_shapes = ((1, 4, 35, 21), (1, 4, 35, 21), (1, 84, 14))

    def __init__(self) -> None:
        super().__init__()
        self.before, self.after = (_feed_forward(84, 250, nn.SiLU()) for _ in range(2))
        self.attention, self.norm = _Attention(84, 4), nn.LayerNorm(84)
        self.gate = nn.Sequential(nn.LayerNorm(84), nn.Linear(84, 168), nn.GLU())
        depthwise = _normalized(nn.Conv1d(84, 84, 15, groups=84), nn.SiLU())
        self.conv = nn.Sequential(depthwise, nn.Conv1d(84, 84, 1))

    def forward(self, x: Tensor, keys: Tensor, values: Tensor, cache: Tensor) -> Tensors:
        x, keys, values = self.attention(x + self.before(x) / 2, keys, values)
        joined, cache = _behind(cache, self.gate(x).transpose(1, 2), 2)
        x = x + self.conv(joined).transpose(1, 2)
        return self.norm(x + self.after(x) / 2), keys, values, cache


class Transformer(Network):
    """One token through two layers, which remember the 47 before it."""

    input_shape, input_type = (1, 1), torch.int64
    state_shapes = ((1, 3, 47, 26),) * 4

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(301, 78)
        self.attentions = nn.ModuleList(_Attention(78, 3) for _ in range(2))
        self.feeds = nn.ModuleList(_feed_forward(78, 210, nn.GELU()) for _ in range(2))
        self.head = nn.Sequential(nn.LayerNorm(78), nn.Linear(78, 301))

    def forward(self, x: Tensor, *states: Tensor) -> Tensors:
        x, caches = self.embed(x), []
        for attention, feed in zip(self.attentions, self.feeds, strict=True):
            x, *new = attention(x, *states[len(caches) :][:2])
            x, caches = x + feed(x), caches + new
        return self.head(x), *caches


class Crnn(Network):
    """Convolutions and pooling over six frames, and then a GRU."""

    input_shape = (1, 1, 6, 45)
    state_shapes = ((1, 1, 2, 45), (1, 13, 2, 22), (1, 1, 57))

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(_normalized(nn.Conv2d(*widths, 3, 1, (0, 1)), nn.ReLU()), nn.MaxPool2d(p))
            for widths, p in (((1, 13), (1, 2)), ((13, 21), (2, 2)))
        )
        self.gru, self.head = nn.GRU(21 * 11, 57), nn.Linear(57, 7)

    def forward(self, x: Tensor, first: Tensor, second: Tensor, h: Tensor) -> Tensors:
        x, first = _behind(first, x, 2)
        x, second = _behind(second, self.first(x), 2)
        x, h = self.gru(self.second(x).permute(2, 0, 1, 3).flatten(2), h)
        return self.head(x).sigmoid(), first, second, h


class CharLstm(Network):
    input_shape, input_type = (1, 1), torch.int64
    state_shapes = ((2, 1, 117),) * 2

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.lstm = nn.Embedding(83, 29), nn.LSTM(29, 117, 2)
        self.head = nn.Linear(117, 83)

    def forward(self, x: Tensor, *states: Tensor) -> Tensors:
        y, states = self.lstm(self.embed(x), states)
        return self.head(y).log_softmax(-1), *states


class DualPath(Network):
    """A GRU both ways across 29 bands, and then an LSTM through time for each band."""

    input_shape = (1, 29, 22)
    state_shapes = ((1, 29, 27),) * 2

    def __init__(self) -> None:
        super().__init__()
        self.across = nn.GRU(22, 11, batch_first=True, bidirectional=True)
        self.through = nn.LSTM(22, 27)
        self.first, self.second = (
            nn.Sequential(nn.Linear(width, 22), nn.LayerNorm((29, 22))) for width in (22, 27)
        )

    def forward(self, x: Tensor, *states: Tensor) -> Tensors:
        x = x + self.first(self.across(x)[0])
        y, states = self.through(x, states)
        return x + self.second(y), *states


class UNet(Network):
    """Strided and transposed convolutions over a block of samples, as in Demucs."""

    input_shape = (1, 1, 596)

    def __init__(self) -> None:
        super().__init__()
        widths = [(1, 14), (14, 27), (27, 50)]
        self.down = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(few, many, 8, 4), nn.ReLU(), nn.Conv1d(many, 2 * many, 1), nn.GLU(1)
            )
            for few, many in widths
        )
        self.up = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose1d(many, few, 8, 4), nn.LeakyReLU(0.2))
            for few, many in reversed(widths)
        )

    def forward(self, x: Tensor) -> Tensors:
        skips = []
        for layer in self.down:
            skips.append(x := layer(x))
        for layer in self.up:
            x = layer(x + skips.pop())
        return (x,)


class Fsmn(Network):
    """Low-rank dense layers, each with a filter over its last 19 frames."""

    input_shape = (1, 1, 200)
    state_shapes = ((1, 61, 19),) * 4

    def __init__(self) -> None:
        super().__init__()
        self.first, self.head = nn.Linear(200, 125), nn.Linear(125, 31)
        self.narrow = nn.ModuleList(nn.Linear(125, 61, bias=False) for _ in range(4))
        self.filters = nn.ModuleList(nn.Conv1d(61, 61, 20, groups=61, bias=False) for _ in range(4))
        self.widen = nn.ModuleList(nn.Linear(61, 125) for _ in range(4))

    def forward(self, x: Tensor, *states: Tensor) -> Tensors:
        x, caches = self.first(x).relu(), []
        for narrow, memory, widen, cache in zip(
            self.narrow, self.filters, self.widen, states, strict=True
        ):
            x = narrow(x)
            joined, cache = _behind(cache, x.transpose(1, 2), 2)
            x = widen(x + memory(joined).transpose(1, 2)).relu()
            caches.append(cache)
        return self.head(x).softmax(-1), *caches


class Mel(Network):
    """Three frames of 41 log mel bands, from a 400-point STFT."""

    input_shape = (1, 480)
    state_shapes = ((1, 240),)

    def __init__(self) -> None:
        super().__init__()
        edges = 17.5 * (torch.linspace(0, math.log(1 + 200 / 17.5), 43).exp() - 1)
        offsets, widths = torch.arange(201.0)[:, None] - edges, edges.diff()
        rising, falling = offsets[:, :-2] / widths[:-1], -offsets[:, 2:] / widths[1:]
        self.register_buffer("bands", torch.minimum(rising, falling).relu())
        self.register_buffer("window", torch.hann_window(400))

    def forward(self, x: Tensor, cache: Tensor) -> Tensors:
        x, cache = _behind(cache, x, 1)
        spectrum = torch.stft(x, 400, 160, window=self.window, center=False, return_complex=False)
        power = spectrum.square().sum(-1).transpose(1, 2)
        return (power @ self.bands + 1e-6).log(), cache


class GruMask(Network):
    """Dense layers around two GRUs, as in NSNet2."""

    input_shape = (1, 1, 161)
    state_shapes = ((2, 1, 139),)

    def __init__(self) -> None:
        super().__init__()
        self.first, self.gru = nn.Linear(161, 139), nn.GRU(139, 139, 2)
        self.head = nn.Sequential(nn.Linear(139, 203), nn.ReLU(), nn.Linear(203, 161))

    def forward(self, x: Tensor, h: Tensor) -> Tensors:
        y, h = self.gru(self.first((x * x + 1e-3).log()).relu(), h)
        return x * self.head(y).sigmoid(), h


class Excitation(Network):
    """An inverted residual block with squeeze and excitation, on a small image."""

    input_shape = (1, 3, 45, 37)

    def __init__(self) -> None:
        super().__init__()
        self.first = _normalized(nn.Conv2d(3, 18, 3, 2, 1), nn.Hardswish())
        self.widen = nn.Sequential(
            _normalized(nn.Conv2d(18, 70, 1), nn.ReLU6()),
            _normalized(nn.Conv2d(70, 70, 5, 1, 2, groups=70), nn.Hardswish()),
        )
        self.gate = nn.Sequential(nn.Conv2d(70, 19, 1), nn.ReLU(), nn.Conv2d(19, 70, 1))
        self.narrow, self.head = nn.Conv2d(70, 18, 1), nn.Linear(18, 5)

    def forward(self, x: Tensor) -> Tensors:
        x = self.first(x)
        y = self.widen(x)
        y = y * functional.hardsigmoid(self.gate(y.mean((2, 3), keepdim=True)))
        return (self.head((x + self.narrow(y)).mean((2, 3))),)


NETWORKS = {network.__name__.lower(): network for network in Network.__subclasses__()}


def _seeded(name: str) -> Network:
    """Normalizations get values too, since an exporter may drop those that change nothing."""
    torch.manual_seed(0)
    network = NETWORKS[name]().eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.LayerNorm):
            module.weight.uniform_(0.7, 1.5), module.bias.uniform_(-0.2, 0.2)
    return network


def export(folder: Path, names: Sequence[str] = tuple(NETWORKS)) -> Path:
    """Writes each as ONNX, and returns the TOML file that lists them with their states."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = []
    for name in names:
        network = _seeded(name)
        states = {f"state{n}": f"next{n}" for n in range(len(network.state_shapes))}
        x = torch.zeros(network.input_shape, dtype=network.input_type)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                network,
                (x, *map(torch.zeros, network.state_shapes)),
                folder / f"{name}.onnx",
                input_names=["x", *states],
                output_names=["y", *states.values()],
                opset_version=17,
                dynamo=False,
            )
        entries.append({"file": f"{name}.onnx", "states": states})
    listing = folder / "networks.toml"
    listing.write_text(tomli_w.dumps({"format": 1, "model": entries}))
    return listing
