"""Tiny networks with random weights, saved as Hugging Face saves real ones."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

from gengap import GengapError
from gengap.models import Backbone, pretrained_tokenizer
from tests.commands import record
from tests.hub import COMMIT, save_language_model, serving

SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "ete", *"0123456789"]
TEXTS = ["good", "bad été good 1 2", ""]


def as_bytes(texts):
    return torch.tensor([list(text.encode().ljust(40, b"\0")) for text in texts], dtype=torch.uint8)


def save_bert(folder, tokens=TOKENS):
    import transformers

    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(tokens), **SIZES)
    model = transformers.BertForMaskedLM(config).eval()
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(tokens))
    transformers.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    return model.bert


def test_a_text_gives_the_mean_of_its_own_tokens(tmp_path):
    bert = save_bert(tmp_path / "bert")
    backbone = Backbone(tmp_path / "bert")
    alone = ([2, 5, 3], [2, 6, 7, 5, 9, 10, 3], [2, 3])
    expected = [bert(torch.tensor([ids])).last_hidden_state[0].mean(0) for ids in alone]
    torch.testing.assert_close(backbone(as_bytes(TEXTS)), torch.stack(expected))
    with pytest.raises(GengapError, match="reads texts"):
        backbone(torch.rand(2, 40))

    save_bert(tmp_path / "other", [*TOKENS[:-1], "other"])
    assert backbone.pin == Backbone(tmp_path / "bert").pin
    assert backbone.pin.name == "bert"
    assert backbone.pin.sha256 != Backbone(tmp_path / "other").pin.sha256


@pytest.mark.parametrize(
    ("save", "load"), [(save_bert, Backbone), (save_language_model, pretrained_tokenizer)]
)
def test_a_copy_without_its_tokenizer_is_refused(tmp_path, save, load):
    save(tmp_path)
    for file in [*tmp_path.glob("*token*"), *tmp_path.glob("vocab*")]:
        file.unlink()
    with pytest.raises(GengapError, match="Cannot load the pretrained model"):
        load(str(tmp_path))


def test_an_image_of_any_size_gives_its_class_token(tmp_path):
    import transformers

    config = transformers.ViTConfig(image_size=8, patch_size=4, **SIZES)
    model = transformers.ViTForImageClassification(config).eval()
    model.save_pretrained(tmp_path)
    transformers.ViTImageProcessor(image_mean=[0.25] * 3, image_std=[2] * 3).save_pretrained(
        tmp_path
    )
    grey, backbone = torch.rand(2, 1, 8, 8), Backbone(tmp_path)
    expected = model.vit((grey.expand(2, 3, 8, 8) - 0.25) / 2).last_hidden_state[:, 0]
    torch.testing.assert_close(backbone(grey), expected)
    assert backbone(torch.rand(2, 3, 12, 12)).shape == (2, 8)
    with pytest.raises(GengapError, match="reads images"):
        backbone(as_bytes(TEXTS))
    with pytest.raises(GengapError, match="Cannot load the pretrained model"):
        Backbone(tmp_path / "nothing", download=False)


def save_image_model(folder, family, **processing):
    import transformers

    sizes = {
        "ViT": {"image_size": 32, "patch_size": 16, **SIZES},
        "MobileViT": {"hidden_sizes": [4] * 3, "neck_hidden_sizes": [4] * 7},
    }
    kind = "MobileViT" if family == "MobileViT" else "ViT"
    config = getattr(transformers, f"{kind}Config")(**sizes[kind])
    getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)
    processor = getattr(transformers, f"{family}ImageProcessor")(**processing)
    processor.save_pretrained(folder)
    return processor


@pytest.mark.parametrize(
    ("family", "processing"),
    [
        ("MobileViT", {}),
        ("ViT", {"do_normalize": False}),
        ("ViT", {"do_rescale": False, "image_mean": [120.0, 110, 100], "image_std": [60.0] * 3}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
    ],
)
def test_colours_are_treated_as_the_backbones_processor_does(tmp_path, family, processing):
    processor = save_image_model(tmp_path, family, **processing)
    images = torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    same_size = {"do_resize": False, "do_center_crop": False, "return_tensors": "pt"}
    backbone, given = Backbone(tmp_path), {}
    backbone.fixed.model.register_forward_pre_hook(
        lambda model, args, kwargs: given.update(kwargs), with_kwargs=True
    )
    assert len(backbone(images / 255)) == 2
    expected = processor(images, **same_size)["pixel_values"].float()
    torch.testing.assert_close(given["pixel_values"], expected, atol=1e-3, rtol=1e-3)


def test_a_processor_that_cannot_be_repeated_is_refused(tmp_path):
    save_image_model(tmp_path, "ImageGPT", clusters=[[0.0, 0, 0], [1.0, 1, 1]])
    with pytest.raises(GengapError, match="does more to an image"):
        Backbone(tmp_path)


def test_the_type_that_a_config_names_changes_no_weight(tmp_path):
    save_bert(tmp_path)
    pin, config = Backbone(tmp_path).pin, tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"dtype": "float16"}))
    assert Backbone(tmp_path).pin == pin


LOADING = """
import sys, urllib.request
from gengap import GengapError
from gengap.models import Backbone

for name, download in [("me/old", False), ("me/old", True), ("me/new", True), ("me/new", True)]:
    urllib.request.urlopen(f"{sys.argv[1]}/next/resolve/main/config.json")
    try:
        print(Backbone(name, download=download).pin.name)
    except GengapError as error:
        print(error)
"""


@pytest.mark.slow
def test_the_hub_is_contacted_only_for_a_download_and_never_for_a_conversion(tmp_path):
    save_bert(tmp_path / "bert")
    cached = tmp_path / "home/hub/models--me--old"
    for name in (f"snapshots/{COMMIT}", "refs"):
        (cached / name).mkdir(parents=True)
    (cached / "refs/main").write_text(COMMIT)
    shutil.copy(tmp_path / "bert/config.json", cached / "snapshots" / COMMIT)
    with serving(tmp_path / "bert") as (settings, requests):
        settings |= {"HF_HOME": str(tmp_path / "home"), "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-c", LOADING, settings["HF_ENDPOINT"]]
        output = subprocess.check_output(command, env=settings)
    offline, online, *loaded = output.decode().splitlines()
    assert all("no model.safetensors" in line for line in (offline, online))
    assert loaded == ["me/new"] * 2
    _, *calls = " ".join(requests).split("GET /next/resolve/main/config.json")
    assert [bool(call.strip()) for call in calls] == [False, True, True, False]
    assert "/api/models/me/old" not in calls[1]
    assert "POST" not in " ".join(requests)


@pytest.mark.parametrize("side", [8, 12])
def test_a_timm_vit_takes_any_size(tmp_path, side):
    import transformers

    config = transformers.TimmWrapperConfig(
        architecture="vit_tiny_patch16_224",
        model_args={"img_size": 8, "patch_size": 4, "embed_dim": 6, "depth": 1},
        pretrained_cfg={"mean": [0.5] * 3, "std": [0.5] * 3},
    )
    wrapper = transformers.TimmWrapperModel(config).eval()
    wrapper.save_pretrained(tmp_path)
    model = wrapper.timm_model
    model.set_input_size(side)
    images = torch.rand(2, 3, side, side)
    torch.testing.assert_close(Backbone(tmp_path)(images), model((images - 0.5) / 0.5))


@pytest.mark.slow
def test_a_timm_model_by_name_gives_timms_own_features():
    import timm

    try:
        model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    except (OSError, RuntimeError) as error:
        pytest.skip(f"cannot fetch the model: {error}")
    images = torch.rand(2, 3, 32, 32)
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    found = Backbone("timm/resnet18.a1_in1k")(images)
    torch.testing.assert_close(found, model((images - mean) / std), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "k"), [("backbone", "null"), ("lora 1 2 0.5", "null"), ("finetune 2 0.5", 30)]
)
def test_a_run_on_texts_is_labelled_and_verifies_with_any_copy(gengap, tmp_path, words, k):
    save_bert(tmp_path / "bert")
    rows = [f"{('good', 'bad')[n % 2]} {' '.join(str(n))},{n % 2}" for n in range(100)]
    (tmp_path / "texts.csv").write_text("\n".join(["text,label", *rows]))
    output = gengap(
        *("experiment=clinc_pretrained", "data.root=texts.csv", "data.target=label"),
        *("model.backbone=bert", f"model.architecture={words} unit head", f"pacbayes.k={k}"),
        *("pacbayes.posterior.epochs=1", "pacbayes.candidates=2", "pacbayes.rank=2"),
        GENGAP_CACHE=str(tmp_path / "cache"),
    )
    (run,) = gengap.runs()
    assert "pretrained prior (bert" in output
    assert record(run)["certificate"]["prior"] == "pretrained"
    assert "file:model.backbone.model.safetensors" in record(run)["provenance"]["inputs"]
    assert "pins only the weights" in gengap.fails(run, command="gengap-verify")
    shutil.move(tmp_path / "bert", tmp_path / "copy")
    assert "--backbone" in gengap.fails(run, command="gengap-verify")
    assert "Verified." in gengap(run, "--backbone", "copy", command="gengap-verify")
