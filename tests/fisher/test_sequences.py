"""Embeddings, attention and padding, against a transformer written out and run unpadded."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from gengap import GengapError, fisher_spectrum
from tests.fisher.builders import Custom, randomised
from tests.fisher.reference import assert_spectrum, examples_of, kfac_eigenvalues

VOCABULARY, WIDTH, LENGTH, CLASSES = 6, 4, 4, 3
LENGTHS = [4, 2, 3, 1, 4, 2]


class WrittenOutAttention(nn.Module):
    """`nn.MultiheadAttention` with four linear modules, which the reference can hook."""

    def __init__(self, attention):
        super().__init__()
        self.heads = attention.num_heads
        separate = (attention.q_proj_weight, attention.k_proj_weight, attention.v_proj_weight)
        packed = attention.in_proj_weight
        weights = [*(separate if packed is None else packed.chunk(3)), attention.out_proj.weight]
        biases = [*attention.in_proj_bias.chunk(3), attention.out_proj.bias]
        self.linears = nn.ModuleList(nn.Linear(w.shape[1], len(w)).double() for w in weights)
        for linear, weight, bias in zip(self.linears, weights, biases, strict=True):
            linear.load_state_dict({"weight": weight, "bias": bias})

    def forward(self, query, memory, causal=False):
        q, k, v = (
            linear(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for linear, x in zip(self.linears, (query, memory, memory), strict=False)
        )
        scores = q @ k.mT / q.shape[-1] ** 0.5
        if causal:
            scores = scores + torch.full_like(scores, -torch.inf).triu(1)
        return self.linears[3]((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))


class Transformer(nn.Module):
    def __init__(self, causal=False, pooled=False, batch_first=True, padding_idx=None):
        super().__init__()
        self.causal, self.pooled = causal, pooled
        self.tokens = nn.Embedding(VOCABULARY, WIDTH, padding_idx=padding_idx)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.block = nn.TransformerEncoderLayer(
            WIDTH, 2, 5, activation="gelu", batch_first=batch_first
        )
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, input_ids, attention_mask=None):
        length = input_ids.shape[1]
        real = input_ids != 0 if attention_mask is None else attention_mask.bool()
        x = self.tokens(input_ids) + self.positions(torch.arange(length, device=real.device))
        flip = (0, 0) if self.block.self_attn.batch_first else (0, 1)
        if self.causal:
            future = real.new_ones(length, length).triu(1)
            x = self.block(x.transpose(*flip), future).transpose(*flip)
        else:
            x = self.block(x.transpose(*flip), src_key_padding_mask=~real).transpose(*flip)
        if self.pooled:
            x = (x * real[..., None]).sum(1) / real.sum(1, keepdim=True)
        return SimpleNamespace(logits=self.head(x))

    def written_out(self):
        def forward(m, tokens):
            x = m.tokens(tokens) + m.positions(torch.arange(tokens.shape[1]))
            x = m.norm1(x + m.attention(x, x, self.causal))
            x = m.norm2(x + m.linear2(nn.functional.gelu(m.linear1(x))))
            return m.head(x.mean(1) if self.pooled else x)

        parts = {name: getattr(self, name) for name in ("tokens", "positions", "head")}
        parts |= {n: getattr(self.block, n) for n in ("norm1", "norm2", "linear1", "linear2")}
        return Custom(forward, attention=WrittenOutAttention(self.block.self_attn), **parts)


def padded_data(pooled=False):
    """Padded tokens and labels, and the same examples cut to their lengths."""
    real = torch.arange(LENGTH) < torch.tensor(LENGTHS)[:, None]
    tokens = torch.randint(1, VOCABULARY, real.shape) * real
    labels = torch.randint(CLASSES, real.shape).where(real, -100)
    examples = [
        (x[:n], y[:1] if pooled else y[:n]) for x, y, n in zip(tokens, labels, LENGTHS, strict=True)
    ]
    return tokens, labels[:, 0] if pooled else labels, examples


@pytest.mark.parametrize("fisher", ["exact", "empirical"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"causal": True},
        {"pooled": True},
        {"batch_first": False},
        {"causal": True, "batch_first": False, "padding_idx": 0},
        {"causal": True, "pooled": True, "padding_idx": 0},
    ],
    ids=str,
)
def test_a_padded_transformer_matches_the_unpadded_reference(settings, fisher):
    model = randomised(Transformer(**settings))
    tokens, labels, examples = padded_data(model.pooled)
    expected = kfac_eigenvalues(model.written_out(), examples, empirical=fisher == "empirical")
    spectrum = fisher_spectrum(model, (tokens, labels), fisher, tolerance=0)
    assert_spectrum(spectrum, expected)
    assert spectrum.num_examples == len(LENGTHS)


@pytest.mark.parametrize("batch_size", [2, 3, LENGTH, 6])
@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("axes", [(0, 0), (0, 1)], ids=["batch first", "sequence first"])
def test_padding_is_found_where_only_the_first_token_is_read(axes, flat, batch_size):
    def forward(m, tokens):
        x = m.t(tokens) * (tokens != 0)[..., None]
        x = (x + x.sum(1, keepdim=True)).transpose(*axes)
        rows = m.a(x.flatten(0, 1) if flat else x).reshape(x.shape)
        return m.head(rows.transpose(*axes)[:, 0].tanh())

    parts = {"a": nn.Linear(3, 3), "head": nn.Linear(3, CLASSES)}
    model = Custom(forward, t=nn.Embedding(VOCABULARY, 3, padding_idx=0), **parts).double()
    tokens, labels, examples = padded_data(pooled=True)
    spectrum = fisher_spectrum(model, (tokens, labels), tolerance=0, batch_size=batch_size)
    assert_spectrum(spectrum, kfac_eigenvalues(model, examples))


def test_an_attention_mask_marks_padding_that_the_labels_do_not():
    model = randomised(Transformer(causal=True))
    tokens, labels, examples = padded_data()
    batch = {"input_ids": tokens + 2 * (tokens == 0), "attention_mask": (tokens != 0).long()}
    spectrum = fisher_spectrum(model, [batch | {"labels": labels.clamp_min(0)}], tolerance=0)
    assert_spectrum(spectrum, kfac_eigenvalues(model.written_out(), examples))


def test_an_attention_mask_of_the_opposite_sense_is_refused():
    tokens, labels, _ = padded_data()
    batch = {"input_ids": tokens, "attention_mask": tokens == 0, "labels": labels}
    with pytest.raises(GengapError, match="1 at real tokens"):
        fisher_spectrum(Transformer(causal=True), batch)


@pytest.mark.parametrize("batch_size", [1, 6])
def test_an_additive_mask_marks_padding_in_token_regression(batch_size):
    model = nn.Sequential(nn.Embedding(VOCABULARY, 3), nn.Tanh(), nn.Linear(3, 2)).double()
    tokens, _, examples = padded_data()
    batch = {
        "input": tokens,
        "attention_mask": -1e9 * (tokens == 0),
        "y": torch.randn(6, LENGTH, 2),
    }
    examples = [(x, torch.zeros(len(x), 2)) for x, _ in examples]
    spectrum = fisher_spectrum(model, batch, batch_size=batch_size)
    assert_spectrum(spectrum, kfac_eigenvalues(model, examples, "gaussian"))


def test_batches_of_different_lengths_and_another_ignore_index():
    model = randomised(Transformer())
    tokens, labels, examples = padded_data()
    labels = labels.where(labels >= 0, 255)
    batches = [
        (tokens[:1], labels[:1]),
        (tokens[1:4, :3], labels[1:4, :3]),
        (tokens[4:], labels[4:]),
    ]
    spectrum = fisher_spectrum(model, batches, tolerance=0, ignore_index=255)
    assert_spectrum(spectrum, kfac_eigenvalues(model.written_out(), examples))


def test_a_prompt_without_labels_counts_wherever_an_output_depends_on_it():
    parts = {"t": nn.Embedding(VOCABULARY, 2), "a": nn.Linear(2, 3), "head": nn.Linear(3, CLASSES)}
    model = Custom(lambda m, x: m.head(m.a(m.t(x)).cumsum(1).tanh()), **parts).double()
    tokens, labels, _ = padded_data()
    labels[0, :2] = labels[2, 0] = -100
    expected = kfac_eigenvalues(model, examples_of(tokens, labels), drop_idle_rows=True)
    assert_spectrum(fisher_spectrum(model, (tokens, labels), tolerance=0), expected)


def test_a_convolution_over_tokens_leaves_out_padding():
    parts = {"t": nn.Embedding(VOCABULARY, 2), "c": nn.Conv1d(2, CLASSES, 2)}
    model = Custom(lambda m, x: m.c(nn.functional.pad(m.t(x).mT, (1, 0))).mT, **parts).double()
    tokens, labels, examples = padded_data()
    spectrum = fisher_spectrum(model, (tokens, labels), tolerance=0)
    assert_spectrum(spectrum, kfac_eigenvalues(model, examples))


def test_examples_that_are_all_padding_do_not_count():
    model = randomised(Transformer())
    tokens, labels, examples = padded_data()
    tokens[1], labels[1] = 0, -100
    spectrum = fisher_spectrum(model, (tokens, labels), tolerance=0)
    assert spectrum.num_examples == len(LENGTHS) - 1
    assert_spectrum(spectrum, kfac_eigenvalues(model.written_out(), examples[:1] + examples[2:]))


def test_cross_attention_with_keys_of_another_width():
    attention = nn.MultiheadAttention(4, 2, kdim=3, vdim=3, batch_first=True)
    model = randomised(
        Custom(lambda m, x: m.a(x[:, :2], x[..., :3], x[..., :3])[0].mean(1), a=attention)
    )
    plain = Custom(lambda m, x: m.a(x[:, :2], x[..., :3]).mean(1), a=WrittenOutAttention(attention))
    data = torch.randn(6, 3, 4).double(), torch.randint(4, (6,))
    expected = kfac_eigenvalues(plain, examples_of(*data))
    assert_spectrum(fisher_spectrum(model, data, tolerance=0), expected)


@pytest.mark.parametrize(
    "positions",
    [
        lambda m: m.p(torch.arange(3)[None]),
        lambda m: m.p(torch.arange(3)).unsqueeze(0),
        lambda m: m.p(torch.arange(3)).cumsum(0),
    ],
    ids=["broadcast", "unsqueezed afterwards", "mixed along its first axis"],
)
def test_positions_that_the_batch_shares_keep_each_example_apart(positions):
    parts = {"t": nn.Embedding(5, 2), "p": nn.Embedding(3, 2), "h": nn.Linear(6, 3)}
    model = Custom(lambda m, x: m.h((m.t(x) + positions(m)).tanh().view(len(x), 6)), **parts)
    data = torch.randint(5, (7, 3)), torch.randint(3, (7,))
    expected = kfac_eigenvalues(model, examples_of(*data))
    assert_spectrum(fisher_spectrum(model.double(), data, tolerance=0), expected)


def test_sampling_over_positions_is_unbiased_under_causal_attention():
    """Sending one class back for all positions at once, unsigned, would inflate the trace."""
    model = randomised(Transformer(causal=True))
    tokens, labels, examples = padded_data()
    expected = kfac_eigenvalues(model.written_out(), examples)
    spectrum = fisher_spectrum(model, (tokens.repeat(2000, 1), labels.repeat(2000, 1)), "mc")
    assert spectrum.trace == pytest.approx(float(expected.sum()), rel=0.05)
    assert spectrum.directions_per_example < 1.2


def test_inputs_with_the_sequence_first_are_refused():
    layer = nn.TransformerEncoderLayer(4, 2, 5)
    future = nn.Transformer.generate_square_subsequent_mask
    data = torch.randn(6, 5, 4), torch.randint(4, (6, 5))
    for model in (layer, Custom(lambda m, x: m.layer(x, future(len(x))), layer=layer)):
        with pytest.raises(GengapError, match="batch_first=True"):
            fisher_spectrum(model, data)


def test_the_fused_encoder_with_frozen_layers_gives_the_same_blocks():
    layer = nn.TransformerEncoderLayer(4, 2, 5, batch_first=True)
    model = Custom(
        lambda m, x: m.head(m.encoder(x, src_key_padding_mask=x[..., 0] == 0)),
        encoder=nn.TransformerEncoder(layer, 2),
        head=nn.Linear(4, 3),
    ).double()
    tokens, labels, _ = padded_data()
    data = torch.randn(*tokens.shape, 4).double() * (tokens != 0)[..., None], labels
    whole, head, body = (
        fisher_spectrum(model, data, tolerance=0, layers=layers)
        for layers in (None, "head", "encoder")
    )
    parts = torch.cat([head.eigenvalues(), body.eigenvalues()])
    assert_spectrum(whole, parts.sort(descending=True).values)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_transformer_on_the_gpu_matches_the_reference():
    model = randomised(Transformer(causal=True))
    tokens, labels, examples = padded_data()
    expected = kfac_eigenvalues(model.written_out(), examples)
    assert_spectrum(fisher_spectrum(model.float().cuda(), (tokens, labels)), expected, 1e-3)
