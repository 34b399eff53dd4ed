"""Tiny networks with random weights, saved as Hugging Face saves real ones."""

import shutil

import pytest
import torch

from gengap import GengapError
from gengap.models import Backbone
from tests.commands import record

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
    with pytest.raises(GengapError, match="Cannot load the backbone"):
        Backbone(tmp_path / "nothing", download=False)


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
