"""Pretrained networks from Hugging Face, timm or a folder, as maps from examples to features."""

import hashlib
import inspect
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from gengap._errors import GengapError
from gengap._pretrained_rules import FIRST_RULES
from gengap.models._hub import load_from_hub, load_tokenizer
from gengap.pacbayes import Pretrained


class Backbone(Pretrained):
    """A public network that gives one vector of features for each image or text.

    It takes images with values from 0 to 1, or texts as rows of zero-padded UTF-8 bytes. It treats
    colours and tokens as the network's own processor does, but leaves the size of an image alone.

    Args:
        name: A model on Hugging Face, such as `facebook/dinov2-small` or `timm/resnet18.a1_in1k`,
            or a folder that `save_pretrained` wrote.
        rank: As for `gengap.pacbayes.Pretrained`. The default freezes the network.
        layers: As for `Pretrained`.
        scale: As for `Pretrained`.
        download: Whether to fetch the model if this machine has no copy.

    Raises:
        GengapError: If the model cannot be loaded from safetensors, or is incomplete.
    """

    def __init__(
        self,
        name: str | Path,
        *,
        rank: int | None = 0,
        layers: int | None = None,
        scale: float = 1.0,
        download: bool = True,
    ) -> None:
        label = Path(name).resolve().name if Path(name).is_dir() else str(name)
        encoder = load_from_hub(str(name), _encoder, download)
        super().__init__(encoder, label, rank=rank, layers=layers, scale=scale)


class _TextEncoder(nn.Module):
    """The mean of the last layer over a text's tokens."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__()
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        if getattr(self.model, "pooler", None):
            self.model.pooler = None
        longest = min(
            tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512)
        )
        self.tokenize = partial(tokenizer, truncation=True, max_length=longest)
        # Plain attributes such as this one enter the name under which features are cached.
        self.settings = (
            model.config.to_json_string() + tokenizer.backend_tokenizer.to_str() + str(longest)
        )
        # As a buffer, so that a certificate pins it together with the weights.
        vocabulary = json.dumps(tokenizer.get_vocab(), sort_keys=True).encode()
        self.register_buffer("vocabulary", torch.tensor(list(hashlib.sha256(vocabulary).digest())))

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 2 or not torch.equal(x, x.byte().to(x.dtype)):
            raise GengapError("This backbone reads texts, as rows of UTF-8 bytes. Use data=text.")
        texts = [bytes(row).rstrip(b"\0").decode() for row in x.byte().tolist()]
        # Token 0 stands in for an empty text, and pads on the right, where the mask hides it.
        rows = [row or [0] for row in self.tokenize(texts)["input_ids"]]
        lengths = torch.tensor([len(row) for row in rows], device=x.device)[:, None]
        longest = max(map(len, rows))
        tokens = torch.tensor([row + [0] * (longest - len(row)) for row in rows], device=x.device)
        mask = torch.arange(longest, device=x.device) < lengths
        states = self.model(input_ids=tokens, attention_mask=mask.long()).last_hidden_state
        return (states * mask[..., None]).sum(1) / lengths


class _ImageEncoder(nn.Module):
    """The model's pooled output, or else its class token, for (x[:, channels] − mean) / std."""

    mean: Tensor
    std: Tensor
    channels: Tensor | None

    def __init__(
        self, model: Any, mean: list[float], std: list[float], channels: Sequence[int] = (0, 1, 2)
    ) -> None:
        super().__init__()
        self.model, self.settings = model, model.config.to_json_string()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))
        # Buffers enter the hash that stored certificates hold, so the usual order has none.
        is_usual = tuple(channels) == (0, 1, 2)
        self.register_buffer("channels", None if is_usual else torch.tensor(channels))
        any_size = "interpolate_pos_encoding"
        has_option = any_size in inspect.signature(model.forward).parameters
        self.options = {any_size: True} if has_option else {}

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4 or not x.is_floating_point():
            raise GengapError(
                "This backbone reads images of shape (channels, height, width), from 0 to 1, but "
                f"the inputs are {x.dtype} of shape {tuple(x.shape[1:])}. Choose another backbone."
            )
        if self.channels is not None:
            x = x.expand(-1, 3, -1, -1)[:, self.channels]
        output = self.model(pixel_values=(x - self.mean) / self.std, **self.options)
        pooled = output.get("pooler_output")
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


def _encoder(name: str, options: dict[str, Any]) -> nn.Module:
    import transformers

    load = partial(transformers.AutoModel.from_pretrained, name, use_safetensors=True, **options)
    if not FIRST_RULES.get():
        # transformers 5 would round the weights to the type that the config names, and 4 would not.
        is_renamed = not transformers.__version__.startswith("4.")
        load = partial(load, **{"dtype" if is_renamed else "torch_dtype": torch.float32})
    model, report = load(output_loading_info=True)
    if hasattr(getattr(model, "timm_model", None), "dynamic_img_size"):
        # A ViT of timm needs this to take images of any size. Other models refuse the argument.
        model = load(model_args=(model.config.model_args or {}) | {"dynamic_img_size": True})
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise GengapError(f"The backbone {name} lacks {missing[0]}. Choose a complete model.")
    if report["missing_keys"]:
        model.pooler = None  # A classifier's checkpoint has none, and it would be random.
    if hasattr(model, "vision_model"):
        model = model.vision_model
    elif model.main_input_name == "input_ids":
        return _TextEncoder(model, load_tokenizer(name, options))
    if timm := getattr(model.config, "pretrained_cfg", None):
        return _ImageEncoder(model, timm["mean"], timm["std"])
    processor = transformers.AutoImageProcessor.from_pretrained(name, **options)
    if FIRST_RULES.get():
        return _ImageEncoder(model, processor.image_mean, processor.image_std)
    return _ImageEncoder(model, *_colour_map(processor, name))


def _colour_map(processor: Any, name: str) -> tuple[list[float], list[float], list[int]]:
    """What `processor` does to colours, as `_ImageEncoder`'s mean, std and channels.

    A processor may flip the channels, shift them, or skip the normalisation that its config
    states. So its effect is measured on images of one colour, and then repeated in torch, which
    keeps it differentiable and on the device. Its resizing is left to the architecture.
    """
    colours = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (40, 200, 110)])
    images = [Image.new("RGB", (32, 32), tuple(colour)) for colour in colours.tolist()]
    pixels = processor(images, return_tensors="pt").get("pixel_values", torch.empty(0)).numpy()
    if pixels.ndim == 4:
        found = pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2].astype(float)
        slopes = found[1:4] - found[0]
        channels, std = abs(slopes).argmax(0), 1 / slopes.sum(0)
        # The stated numbers come first, since they are exact. Measured ones are rounded, so that
        # the backbone's hash does not depend on the version of the processor.
        stated = [getattr(processor, key, None) or np.nan for key in ("image_mean", "image_std")]
        for mean, deviation in (stated, np.round([-found[0] * std, std], 4) + 0.0):
            expected = (colours[:, channels] / 255 - np.array(mean)) / np.array(deviation)
            if np.allclose(found, expected, rtol=5e-3, atol=1e-3):
                return np.ravel(mean).tolist(), np.ravel(deviation).tolist(), channels.tolist()
    raise GengapError(
        f"The processor of {name} does more to an image than resize it and scale its colours. Wrap "
        "the model and its preprocessing in gengap.pacbayes.Pretrained, or choose another backbone."
    )
