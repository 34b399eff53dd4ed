"""Each preset for a deterministic network runs and verifies, on a few random examples."""

import numpy as np
import pytest

from gengap import GengapError
from gengap.runs.store import stored_architecture
from tests.commands import record

pytestmark = pytest.mark.slow

GREY, COLOUR = (1, 28, 28), (3, 32, 32)
VIT = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PRESETS = {
    "mnist_drawn": (GREY, None),
    "mnist_lenet_drawn": (GREY, None),
    "fashion_drawn": (GREY, None),
    "fashion_pixels_drawn": (GREY, None),
    "cifar10_drawn": (COLOUR, None),
    "cifar10_pixels_drawn": (COLOUR, None),
    "cifar10_pretrained": (COLOUR, VIT),
    "cifar100_pretrained": (COLOUR, VIT),
    "clinc_pretrained": (None, MINILM),
    "clinc_lora": (None, MINILM),
    "clinc_language": (None, "distilbert/distilgpt2"),
    "clinc_bytes": (None, None),
    "housing_drawn": (None, None),
    "mnist_compression": (GREY, None),
    "fashion_compression": (GREY, None),
    "cifar10_compression": (COLOUR, None),
    "cifar10_pretrained_compression": (COLOUR, VIT),
    "cifar100_pretrained_compression": (COLOUR, VIT),
    "clinc_compression": (None, "sentence-transformers/all-mpnet-base-v2"),
}


def fetch_or_skip(backbone):
    """Skip only where the files cannot be had. gengap's own loader must not decide that."""
    pytest.importorskip("transformers")
    pytest.importorskip("timm")
    hub = pytest.importorskip("huggingface_hub")
    try:
        for name in ("config.json", "model.safetensors"):
            hub.hf_hub_download(backbone, name)
    except OSError as error:
        pytest.skip(f"cannot fetch {backbone}: {error}")


def write_data(folder, name, shape):
    if name == "housing_drawn":
        rows = (f"{number / 7},{number % 9 * 50_000}" for number in range(40))
        (folder / "houses.csv").write_text("\n".join(["income,median_house_value", *rows]))
        return ["data.root=houses.csv"]
    if shape is None:
        rows = (f"wake me at {number},{'ab'[number % 2]}" for number in range(10))
        (folder / "texts.csv").write_text("\n".join(["text,domain", *rows]))
        return ["data.root=texts.csv"]
    images = np.random.RandomState(0).randint(256, size=(10, *shape), dtype=np.uint8)
    labels = np.arange(10) % 2
    np.savez(
        folder / "d.npz",
        x_train=images[:6],
        y_train=labels[:6],
        x_test=images[6:],
        y_test=labels[6:],
    )
    return ["data=npz", "data.root=d.npz"]


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_gives_a_deterministic_certificate(gengap, tmp_path, name):
    shape, backbone = PRESETS[name]
    if backbone:
        fetch_or_skip(backbone)
    short = ("pacbayes.posterior.epochs=2", "pacbayes.candidates=2", "plots=false")
    cache = str(tmp_path / "cache")
    gengap(f"experiment={name}", *write_data(tmp_path, name, shape), *short, GENGAP_CACHE=cache)
    (run,) = gengap.runs()
    certificate = record(run)["certificate"]
    assert (certificate["classifier"], certificate["delta"]) == ("deterministic", 0.05)
    assert certificate["prior"] == ("pretrained" if backbone else "data-free")
    assert "Verified." in gengap(run, command="gengap-verify")


def test_only_a_pretrained_model_makes_the_verifier_load_a_backbone():
    model = {"name": "layers", "architecture": "backbone unit head", "backbone": VIT}
    with pytest.raises(GengapError, match="model=pretrained"):
        stored_architecture(model)
