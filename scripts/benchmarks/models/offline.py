"""Models of whole signals, as they are trained, with seeded random weights."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(1000, 64), nn.Linear(128, 45)
        self.gru = nn.GRU(64, 128, 2, batch_first=True)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.gru(self.words(ids))[0])


class Denoiser(nn.Module):
    """Causal convolutions and a GRU. Given states, it is the same model written to stream."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv1d(40, 72, 1), nn.Linear(72, 40)
        self.convs = nn.ModuleList(nn.Conv1d(72, 72, 3, dilation=d) for d in (1, 2, 4, 8))
        self.gru = nn.GRU(72, 72)

    def start(self) -> list[Tensor]:
        return [*(torch.zeros(1, 72, 2 * x.dilation[0]) for x in self.convs), torch.zeros(1, 1, 72)]

    def forward(self, x: Tensor, *states: Tensor) -> Tensor | tuple[Tensor, ...]:
        x, kept = self.first(x), []
        for n, conv in enumerate(self.convs):
            reach = 2 * conv.dilation[0]
            window = torch.cat([states[n], x], 2) if states else functional.pad(x, (reach, 0))
            kept.append(window[:, :, 1:])
            x = x + torch.relu(conv(window))
        y, h = self.gru(x.permute(2, 0, 1), *states[-1:])
        mask = torch.sigmoid(self.last(y))
        return (mask, *kept, h) if states else mask


class WakeWord(nn.Sequential):
    """Takes a window of 76 frames of 32 bands."""

    def __init__(self) -> None:
        layers: list[nn.Module] = []
        for inputs, outputs in ((1, 24), (24, 48), (48, 72)):
            layers += [nn.Conv2d(inputs, outputs, 3), nn.ReLU(), nn.MaxPool2d(2)]
        super().__init__(*layers, nn.Flatten(), nn.Linear(72 * 7 * 2, 12))


class Gain(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * 0.5


def export(
    path: Path,
    make: Callable[[], nn.Module],
    inputs: dict[str, Tensor],
    open_axes: dict[str, dict[int, str]],
    outputs: Sequence[str] = ("y",),
) -> Path:
    torch.manual_seed(0)
    names = {"input_names": list(inputs), "output_names": list(outputs), "dynamic_axes": open_axes}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(make().eval(), tuple(inputs.values()), path, dynamo=False, **names)
    return path
