import itertools

import pytest
import torch
from torch import nn

from gengap import GengapError
from gengap._seeds import stable_generator
from gengap.models import Architecture, LeNet
from gengap.pacbayes.coding import WORDS
from tests.pacbayes.prefix import assert_prefix_free

# Stored certificates depend on what each word computes, so these values must never change.
FROZEN = {
    "relu": -7.9118,
    "tanh": -7.0044,
    "maxpool 2": -4.8208,
    "shift 0.5": -7.6839,
    "scale 3": -22.2980,
    "power 0.5": -11.7424,
    "center 0.5": -6.1059,
    "demean 0.5": -7.4520,
    "unit": -1.2501,
    "constant 2": -1.8309,
    "products": 0.6207,
    "channels 2 3": 4.7934,
    "opponent 2": 23.9695,
    "crop 2": 1.1868,
    "deskew": -6.2030,
    "straighten 0.375 0.5": 3.2652,
    "gabor 4 3 1 1.5 2": 0.3255,
    "phases 4 3 1 1 1": -5.4964,
    "edges 8 1 4": 5.2838,
    "fourier 8 2 1": -7.0570,
    "pool 3 0.5": 0.4029,
    "highpass 1 0.5": -5.0270,
    "contrast 2 0.5": -20.7199,
}


def apply(words, images):
    return Architecture(f"{words} head").build(images.shape[1:], 2)[:-2](images)


def fixed_images():
    return torch.from_numpy(stable_generator(0).rand(3, 3, 12, 12) ** 4 - 0.1).float()


def summary(words):
    output = apply(words, fixed_images()).flatten().double()
    return float(output @ torch.arange(len(output)).double().sin())


def test_lenet_has_the_size_and_the_start_of_li_et_al():
    torch.manual_seed(0)
    for network in (LeNet(), Architecture("lenet").build((1, 28, 28), 10)):
        assert sum(weight.numel() for weight in network.parameters()) == 44_426
        assert network[7].weight.var().item() == pytest.approx(2 / 256, rel=0.03)
        assert not network[7].bias.any()
    assert LeNet((3, 32, 32), 4)(torch.rand(2, 3, 32, 32)).shape == (2, 4)


def test_every_word_is_frozen():
    assert {words.split()[0] for words in FROZEN} == set(
        list(WORDS)[3:-6]
    )  # All but brackets and layers.
    assert {words: summary(words) for words in FROZEN} == pytest.approx(FROZEN, abs=1e-3)
    assert Architecture("scale 4 lenet").word() == "00111" + "00101" + "1" + "11110"


@pytest.mark.parametrize("words", FROZEN)
def test_no_word_looks_at_other_examples(words):
    images = fixed_images()
    torch.testing.assert_close(apply(words, images)[1:2], apply(words, images[1:2]))


def test_architectures_have_prefix_free_words():
    parts = ["relu", "scale 2", "scale 0.1", "conv 2 3", "conv 3 2", "[relu|]", "[|relu]", "[relu]"]
    bodies = [" ".join(p) for count in range(4) for p in itertools.product(parts, repeat=count)]
    endings = ["head", "output", "lenet", "mlp", "mlp 4", "mlp 4 4", "mlp 5"]
    assert_prefix_free(Architecture(f"{b} {e}").word() for b in bodies for e in endings)


def test_learnt_words_build_the_layers_that_they_name():
    network = Architecture("conv 4 3 [maxpool 2 | linear 5] output").build((1, 8, 8), 3)
    shapes = [tuple(weight.shape) for weight in network.parameters()]
    assert shapes == [(4, 1, 3, 3), (4,), (5, 144), (5,), (3, 36 + 5), (3,)]
    head = Architecture("head").build((7,), 3)[-1]
    assert isinstance(head, nn.Linear)
    assert head.bias is None
    assert not head.weight.any()


def test_edges_of_a_ramp_are_its_slope_times_a_cosine():
    ramp = 0.5 * torch.arange(12.0).expand(1, 1, 12, 12)
    expected = 0.5 * (torch.arange(8) * torch.pi / 4).cos().relu() ** 2
    torch.testing.assert_close(apply("edges 8 1 2", ramp)[0, :, 6, 6], expected)


def test_a_wavelet_answers_its_own_grating_at_any_phase_and_not_a_constant():
    grating = (torch.arange(32.0) * torch.pi / 2).cos().expand(1, 1, 32, 32)
    found = apply("gabor 2 4 2 1 1", grating + 3)[0, :, 16, 10:20]
    torch.testing.assert_close(found, torch.tensor([[0.5], [0]]).expand(2, 10), atol=0.01, rtol=0)


def test_deskew_centres_a_stroke_and_stands_it_up():
    rows, columns = torch.meshgrid(torch.arange(28.0), torch.arange(28.0), indexing="ij")

    def stroke(row, column, slant):
        across = columns - column - slant * (rows - row)
        return torch.exp(-(across**2) / 8 - (rows - row) ** 2 / 32)[None, None]

    found = apply("deskew", stroke(14, 11, 0.4))
    torch.testing.assert_close(found, stroke(13.5, 13.5, 0), atol=0.06, rtol=0)


def test_fourier_features_approximate_a_gaussian_kernel():
    points = torch.tensor([[0.0, 0], [1, 2]])[:, :, None, None]
    first, second = apply("fourier 20000 1 2", points).flatten(1)
    assert (first @ second).item() == pytest.approx(torch.e ** (-5 / 8), abs=0.02)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("resnet", "does not cover"),
        ("scale -1 head", "does not cover"),
        ("scale 0 head", "does not cover"),
        ("relu", "last word"),
        ("head relu head", "last word"),
        ("[ relu head", "open"),
        ("relu | head", "outside"),
        ("pool 4 head", "cells: int, width: float"),
        ("maxpool 1.5 head", "size: int"),
        ("conv 4 9 head", "does not fit"),
        ("opponent 1 head", "does not fit"),
        ("crop 4 head", "does not fit"),
        ("lenet", "16×16"),
    ],
)
def test_what_the_language_lacks_is_refused(text, words):
    with pytest.raises(GengapError, match=words):
        Architecture(text).build((1, 8, 8), 10)
