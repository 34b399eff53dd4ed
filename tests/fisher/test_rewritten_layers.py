"""Recurrent layers, transposed convolutions and computed weights, against plain rewritings."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm, weight_norm
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from gengap import fisher_spectrum, kronecker_factors
from tests.fisher.builders import Custom, labelled, randomised
from tests.fisher.reference import assert_spectrum, examples_of, kfac_eigenvalues, true_blocks


def linear(weight, bias=None):
    layer = nn.Linear(*weight.shape[::-1], bias=bias is not None)
    layer.weight, layer.bias = nn.Parameter(weight.detach()), bias
    return layer


class WrittenOutRecurrence(nn.Module):
    """torch's equations for one sequence, with linear modules that the reference can hook."""

    def __init__(self, rnn):
        super().__init__()
        self.mode, self.depth, self.width = rnn.mode, rnn.num_layers, rnn.hidden_size
        self.suffixes = ["", "_reverse"][: 1 + rnn.bidirectional]
        self.linears = nn.ModuleDict(
            {
                name[7:]: linear(weight, getattr(rnn, f"bias_{name[7:]}", None))
                for name, weight in rnn.named_parameters()
                if name.startswith("weight")
            }
        )

    def forward(self, x):
        for level in range(self.depth):
            x = torch.cat([self.run(x, f"l{level}{suffix}") for suffix in self.suffixes], -1)
        return x

    def run(self, x, name):
        order = slice(None, None, -1 if name.endswith("reverse") else 1)
        h, c, outputs = x.new_zeros(1, self.linears[f"hh_{name}"].in_features), 0, []
        for step in x.unbind(1)[order]:
            a, b = self.linears[f"ih_{name}"](step), self.linears[f"hh_{name}"](h)
            if self.mode == "LSTM":
                i, f, g, o = (a + b).split(self.width, 1)
                c = f.sigmoid() * c + i.sigmoid() * g.tanh()
                h = o.sigmoid() * c.tanh()
                h = self.linears[f"hr_{name}"](h) if f"hr_{name}" in self.linears else h
            elif self.mode == "GRU":
                r, z, _ = (a + b).sigmoid().split(self.width, 1)
                h = (1 - z) * (a + r.repeat(1, 3) * b)[:, -self.width :].tanh() + z * h
            else:
                h = (a + b).tanh() if self.mode == "RNN_TANH" else (a + b).relu()
            outputs.append(h)
        return torch.stack(outputs[order], 1)


RECURRENT = {
    "lstm": lambda: nn.LSTM(2, 3, batch_first=True),
    "deep lstm with a projection": lambda: nn.LSTM(2, 3, 2, proj_size=2, bidirectional=True),
    "gru": lambda: nn.GRU(2, 3, batch_first=True, bidirectional=True),
    "tanh": lambda: nn.RNN(2, 3, 2, bias=False, dropout=0.5),
    "relu": lambda: nn.RNN(2, 3, nonlinearity="relu", batch_first=True),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", RECURRENT)
def test_a_recurrent_layer_is_its_linear_layers_at_every_step(name, packed):
    def forward(m, x):
        if packed:
            rows = pack_padded_sequence(x, x.any(-1).sum(1), True, enforce_sorted=False)
            return pad_packed_sequence(m.rnn(rows)[0], True, total_length=3)[0]
        flip = (0, 0) if m.rnn.batch_first else (0, 1)
        return m.rnn(x.transpose(*flip))[0].transpose(*flip)

    model = Custom(forward, rnn=RECURRENT[name]()).double().eval()
    lengths = torch.tensor([2, 3, 1, 3, 2, 3] if packed else [3] * 6)
    real = torch.arange(3) < lengths[:, None]
    inputs, targets = torch.randn(6, 3, 2).double() * real[..., None], torch.where(real, 1, -100)
    plain = WrittenOutRecurrence(model.rnn)
    examples = [(x[:n], y[:n]) for x, y, n in zip(inputs, targets, lengths, strict=True)]
    torch.testing.assert_close(plain(inputs[1:2]), model(inputs)[1:2])
    spectrum = fisher_spectrum(model, (inputs, targets), tolerance=0, class_dim=-1)
    assert_spectrum(spectrum, kfac_eigenvalues(plain, examples))


@pytest.mark.parametrize(("layer", "cell"), [(nn.LSTM, nn.LSTMCell), (nn.GRU, nn.GRUCell)])
def test_a_cell_in_a_loop_is_the_layers_last_state(layer, cell):
    def hidden(state):
        return state[0] if isinstance(state, tuple) else state

    def loop(m, x):
        state = None
        for step in x.unbind(1):
            state = m.cell(step, state)
        return hidden(state)

    rnn, data = layer(2, 3, batch_first=True).double(), labelled(6, 4, 2)
    looped = Custom(loop, cell=cell(2, 3).double())
    looped.cell.load_state_dict({name[:-3]: x for name, x in rnn.state_dict().items()})
    plain = Custom(lambda m, x: m.rnn(x)[:, -1], rnn=WrittenOutRecurrence(rnn))
    expected = kfac_eigenvalues(plain, examples_of(*data))
    for model in (looped, Custom(lambda m, x: hidden(m.rnn(x)[1])[0], rnn=rnn)):
        assert_spectrum(fisher_spectrum(model, data, tolerance=0), expected)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.ConvTranspose2d(2, 3, 2, 2), (2, 2, 3)),
        (lambda: nn.ConvTranspose2d(2, 2, (3, 2), 2, 1, (1, 0), dilation=(1, 2)), (2, 3, 2)),
        (lambda: nn.ConvTranspose1d(4, 2, 3, 1, 0, 1, groups=2, dilation=2), (4, 3)),
        (lambda: nn.ConvTranspose3d(1, 2, 2, padding=(1, 0, 0)), (1, 2, 1, 2)),
    ],
)
def test_a_transposed_convolution_is_a_linear_layer_at_each_input_pixel(make, shape):
    """With a weight for each pixel, that weight's gradient for an input of ones is a row of G."""
    layer, (inputs, targets) = make().double(), labelled(6, *shape)
    head = nn.Linear(layer(inputs)[0].numel(), 3).double().requires_grad_(False)
    groups, outputs, bias = layer.groups, 0, 0
    for x in inputs:
        y = layer(x[None])
        log_p = head(y.tanh().flatten()).log_softmax(0)
        for score in log_p * (log_p.detach() / 2).exp():
            (g,) = torch.autograd.grad(score, y, retain_graph=True)
            bias = bias + g.flatten(2)[0] @ g.flatten(2)[0].T / len(inputs)
            for pixel in torch.eye(x[0].numel()).double():
                ones = pixel.view(x[0].shape).expand(1, *x.shape)
                (row,) = torch.autograd.grad(layer(ones), layer.weight, g)
                row = row.flatten(1)[:: len(row) // groups]
                outputs = outputs + row[:, :, None] * row[:, None] / len(inputs)
    rows = inputs.movedim(1, -1).reshape(-1, groups, shape[0] // groups).transpose(0, 1)
    expected = torch.block_diag(*map(torch.kron, rows.mT @ rows / rows.shape[1], outputs))

    model = nn.Sequential(layer, nn.Tanh(), nn.Flatten(), head)
    blocks = kronecker_factors(model, (inputs, targets), tolerance=0).blocks
    torch.testing.assert_close(blocks[0].dense(), expected)
    torch.testing.assert_close(blocks[1].dense(), bias if groups == 1 else bias.diag().diag())


class Standardised(nn.Conv1d):
    def standardised(self):
        return (self.weight - self.weight.mean((1, 2), True)) / self.weight.std(
            (1, 2), keepdim=True
        )

    def forward(self, x):
        return F.conv1d(x, self.standardised(), self.bias)


@pytest.mark.parametrize(
    ("make", "source"),
    [
        (lambda: Standardised(2, 3, 2), "weight"),
        (lambda: spectral_norm(nn.Conv1d(2, 3, 2)), "parametrizations.weight.original"),
        (lambda: weight_norm(nn.Conv1d(2, 3, 2)), "parametrizations.weight.original1"),
    ],
    ids=["standardised", "spectral norm", "weight norm"],
)
def test_a_computed_weight_has_the_block_of_the_weight_that_the_layer_uses(make, source):
    model = randomised(nn.Sequential(make(), nn.Tanh(), nn.Flatten(), nn.Linear(6, 3))).eval()
    plain, data = nn.Sequential(nn.Conv1d(2, 3, 2).double(), *model[1:]), labelled(7, 2, 3)
    weight = model[0].standardised() if source == "weight" else model[0].weight
    plain[0].load_state_dict({"weight": weight, "bias": model[0].bias})
    spectrum = fisher_spectrum(model, data, tolerance=0)
    kinds, truth = spectrum.block_kinds, true_blocks(model, examples_of(*data))
    assert (kinds[f"0.{source}"], kinds["0.bias"]) == ("kfac of computed weight", "kfac")
    gains = [torch.linalg.eigvalsh(truth[name]) for name in kinds if name.endswith("original0")]
    expected = torch.cat([kfac_eigenvalues(plain, examples_of(*data)), *gains])
    assert_spectrum(spectrum, expected.sort(descending=True).values)


@pytest.mark.parametrize(
    ("image", "geometry"),
    [
        ((1, 1), {"padding": 1}),
        ((2, 2), {"padding": 1}),
        ((2, 3), {"padding": (2, 1), "stride": (1, 2), "dilation": (2, 1)}),
        ((4, 5), {"padding": "same"}),
        ((9, 8), {"padding": 1, "dilation": (1, 2)}),
    ],
    ids=str,
)
def test_many_channels_on_small_images_give_the_factors_of_the_patches(image, geometry):
    layer, inputs = nn.Conv2d(32, 2, 3, **geometry).double(), torch.randn(330, 32, *image).double()
    outputs = layer(inputs).detach()
    targets = torch.randn_like(outputs)
    factors = kronecker_factors(layer, (inputs, targets), "empirical", batch_size=110)
    padding = 1 if layer.padding == "same" else layer.padding
    patches = F.unfold(inputs, 3, layer.dilation, padding, layer.stride).mT.flatten(0, 1)
    residuals, block = (outputs - targets).movedim(1, -1).flatten(0, 2), factors.blocks[0]
    torch.testing.assert_close(block.inputs.dense()[0], patches.T @ patches / len(patches))
    torch.testing.assert_close(block.outputs.dense()[0], residuals.T @ residuals / len(inputs))
