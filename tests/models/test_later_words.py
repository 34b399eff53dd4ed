"""The second vocabulary. Stored certificates depend on what each word computes."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import fft, ndimage

from gengap import GengapError
from gengap._seeds import stable_generator
from gengap.models import Architecture

IMAGES = torch.from_numpy(stable_generator(0).rand(3, 2, 12, 12) - 0.25).float()
FROZEN = {
    "resize 17": -16.4130,
    "relu mirror": -2.0760,
    "power 2 jitter 1.5": -1.2853,
    "relu tilt 10": -2.2776,
    "relu zoom 1.25": 0.0094,
    "pad 1": 6.0642,
    "avgpool 3 2": -0.4631,
    "blur 1": -0.4939,
    "patches 3 1 2": 16.7507,
    "spectrum 4 0.5": -1.6156,
    "random 4 2": -5.9221,
    "rectify 0.25": -2.2867,
    "normalize 0.5": 2.7949,
    "histogram 3": -0.6590,
    "log 0.5": 0.9025,
    "abs": -3.1902,
    "gelu": -1.5773,
    "groupnorm 2": -5.5784,
    "fold 2": 4.8968,
}


def apply(words, images=IMAGES):
    return Architecture(f"{words} head").build(images.shape[1:], 2)[:-2](images)


def summary(words):
    output = apply(words).flatten().double()
    return float(output @ torch.arange(len(output)).double().sin())


@pytest.mark.parametrize("words", FROZEN)
def test_a_word_is_frozen_and_looks_at_no_other_example(words):
    assert summary(words) == pytest.approx(FROZEN[words], abs=1e-3)
    torch.testing.assert_close(apply(words)[1:2], apply(words, IMAGES[1:2]))


def test_the_cosine_words_are_scipys_transform_with_gains():
    order = np.arange(4)
    frequency = np.hypot(order[:, None], order)
    whole = fft.dctn(IMAGES.numpy(), axes=(2, 3), norm="ortho")[..., :4, :4]
    np.testing.assert_allclose(apply("spectrum 4 1"), whole / (1 + frequency), atol=1e-5)
    patch = fft.dctn(IMAGES[0, :, 2:6, 4:8].numpy(), axes=(1, 2), norm="ortho") * frequency**0.5
    expected = patch.reshape(2, 16)[:, 1:].flatten()
    np.testing.assert_allclose(apply("patches 4 0.5 2")[0, :, 1, 2], expected, atol=1e-5)


def test_views_average_all_that_stands_before_them_in_their_branch():
    edges = "edges 4 1 2 pool 2 0.5"
    expected = (apply(edges) + apply(edges, IMAGES.flip(3))) / 2
    torch.testing.assert_close(apply(f"{edges} mirror"), expected)
    torch.testing.assert_close(apply("pad 1 [ relu mirror ]"), apply("pad 1 relu mirror"))
    cross = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]])[None, None] / 5
    moved = ndimage.convolve(IMAGES.numpy(), cross, mode="nearest")
    np.testing.assert_allclose(apply("jitter 1"), moved, atol=1e-5)
    turned = sum(IMAGES.rot90(turns, (2, 3)) for turns in (-1, 0, 1)) / 3
    torch.testing.assert_close(apply("tilt 90"), turned)


def test_random_filters_and_a_relu_approximate_the_arc_cosine_kernel():
    points = torch.tensor([[1.0, 0], [0, 1]])[:, :, None, None]
    first, second = apply("random 40000 1 relu", points).flatten(1)
    assert (first @ second).item() == pytest.approx(1 / (2 * math.pi), abs=0.01)


def test_the_small_words_do_what_their_names_say():
    torch.testing.assert_close(apply("[ gelu | ] fold 2"), F.gelu(IMAGES) + IMAGES)
    shares = apply("abs histogram 4").unflatten(1, (2, 5))
    torch.testing.assert_close(shares.movedim(2, -1) @ torch.linspace(0, 1, 5), IMAGES.abs())
    network = Architecture("strided 4 3 2 depthwise 2 3 head").build((2, 12, 12), 3)
    shapes = [tuple(weight.shape) for weight in network.parameters()]
    assert shapes == [(4, 2, 3, 3), (4,), (8, 1, 3, 3), (8,), (3, 8 * 3 * 3)]


@pytest.mark.parametrize(("text", "backbone"), [("backbone head", None), ("head", "a/name")])
def test_a_backbone_and_its_word_go_together(text, backbone):
    with pytest.raises(GengapError, match="Use both"):
        Architecture(text, backbone=backbone)
