"""Models from both of PyTorch's exporters, against PyTorch."""

import pytest
import torch
from torch import nn

from compiler.running import assert_close, compiled
from mobilegemm.recipes.model import ModelFile

pytestmark = pytest.mark.filterwarnings("ignore")


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 12)
        self.gru = nn.GRU(12, 20, 2, bidirectional=True, batch_first=True)
        self.tags, self.topic = nn.Linear(40, 7), nn.Linear(20, 5)
        self.example = (torch.randint(50, (2, 5)),)

    def forward(self, ids):
        y, h = self.gru(self.words(ids))
        return self.tags(y).softmax(-1), self.topic(h[-1]).argmax(-1)


class Enhancer(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(2, 8, (3, 5), (1, 2), (0, 2)), nn.BatchNorm2d(8))
        self.deep = nn.Sequential(nn.PReLU(), nn.Conv2d(8, 8, (1, 3), 1, (0, 2), (1, 2), 8))
        self.lstm, self.norm = nn.LSTM(8, 8), nn.GroupNorm(2, 8)
        self.up = nn.ConvTranspose2d(8, 2, (1, 5), (1, 2), (0, 2), groups=2)
        self.example = (torch.randn(1, 2, 1, 33), torch.randn(1, 2, 2, 33), torch.randn(2, 17, 8))

    def forward(self, x, past, state):
        frames = torch.cat([past, x], 2)
        y = self.deep(self.down(frames))
        y = y.view(1, 2, 4, 1, 17).transpose(1, 2).reshape(1, 8, 17)
        y, state = self.lstm(y.transpose(1, 2), state.chunk(2))
        mask = self.up(self.norm(y.transpose(1, 2))[:, :, None]).tanh()
        return x * mask, frames[:, :, 1:], torch.cat(state)


class Attender(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(3, 16, 3), nn.Hardswish(), nn.MaxPool1d(2))
        self.layer = nn.TransformerEncoderLayer(16, 2, 24, activation="gelu", batch_first=True)
        self.example = (torch.randn(2, 3, 14), torch.arange(6) >= torch.tensor([[6], [4]]))

    def forward(self, x, padding):
        y = self.layer(self.front(x).transpose(1, 2), src_key_padding_mask=padding)
        return (nn.functional.normalize(y.mean(1)),)


class LearnedStart(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.h0 = nn.GRU(4, 6), nn.Parameter(torch.randn(1, 1, 6))
        self.example = (torch.randn(5, 3, 4),)

    def forward(self, x):
        return self.gru(x, self.h0.expand(-1, x.size(1), -1).contiguous())


class PlainGru(nn.GRU):
    def __init__(self):
        super().__init__(4, 6)
        self.example = (torch.randn(5, 3, 4),)


NEW, OLD = {"dynamo": True, "verbose": False}, {"dynamo": False}
UNFOLDED = OLD | {"do_constant_folding": False}
EXPORTS = [
    *((kind, way) for kind in (Tagger, Enhancer, Attender) for way in (NEW, OLD, UNFOLDED)),
    (Tagger, NEW | {"dynamic_shapes": ({0: "B"},)}),
    (Tagger, OLD | {"dynamic_axes": {"x0": {0: "B", 1: "T"}}}),
    (LearnedStart, OLD | {"dynamic_axes": {"x0": {1: "B"}}}),
    (LearnedStart, NEW | {"dynamic_shapes": ({1: "B"},)}),
    (PlainGru, UNFOLDED | {"opset_version": 11}),
    (Enhancer, OLD | {"opset_version": 9}),
]


def test_exports_give_pytorchs_results(tmp_path):
    torch.manual_seed(0)
    files, calls = [], []
    for number, (kind, options) in enumerate(EXPORTS):
        module, path = kind().eval(), tmp_path / f"{kind.__name__}{number}.onnx"
        inputs = {f"x{n}": x.numpy() for n, x in enumerate(module.example)}
        outputs = {f"y{n}": y.detach().numpy() for n, y in enumerate(module(*module.example))}
        names = {"input_names": list(inputs), "output_names": list(outputs)}
        torch.onnx.export(module, module.example, path, **names, **options)
        files.append(ModelFile(path, shapes={name: x.shape for name, x in inputs.items()}))
        calls.append((inputs, outputs))
    for model, (inputs, outputs) in zip(compiled(files).values(), calls, strict=True):
        assert_close(model.run(inputs), outputs, 1e-5)
