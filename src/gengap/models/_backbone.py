"""Pretrained networks from Hugging Face, timm or a folder, as maps from examples to features."""

import hashlib
import inspect
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gengap._errors import GengapError
from gengap.pacbayes import Pretrained


class Backbone(Pretrained):
    """`Backbone("facebook/dinov2-small")`, `Backbone("timm/resnet18.a1_in1k")`, or a folder.

    It takes images with values from 0 to 1, or texts as rows of zero-padded UTF-8 bytes, and gives
    one vector for each. `rank`, `layers` and `scale` are those of `gengap.pacbayes.Pretrained`.
    A copy on this machine is used first, and with `download=False` nothing else is.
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
        super().__init__(_load(str(name), download), label, rank=rank, layers=layers, scale=scale)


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
        # Cached features are named from plain attributes such as this.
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
    """The model's pooled output, or else its class token, after its own normalisation."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.model, self.settings = model, model.config.to_json_string()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))
        any_size = "interpolate_pos_encoding"
        has_option = any_size in inspect.signature(model.forward).parameters
        self.options = {any_size: True} if has_option else {}

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4 or not x.is_floating_point():
            raise GengapError(
                "This backbone reads images of shape (channels, height, width), from 0 to 1, but "
                f"the inputs are {x.dtype} of shape {tuple(x.shape[1:])}. Choose another backbone."
            )
        output = self.model(pixel_values=(x - self.mean) / self.std, **self.options)
        pooled = output.get("pooler_output")
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


def _load(name: str, download: bool) -> nn.Module:
    for local in (True, False) if download else (True,):
        try:
            with _quietly(), torch.random.fork_rng(devices=[]):
                return _encoder(name, local_files_only=local, trust_remote_code=False)
        except ImportError as error:
            raise GengapError(
                f"A backbone needs more packages ({error}). Run: pip install transformers timm"
            ) from error
        except GengapError:
            raise
        except (OSError, ValueError) as error:
            failure = error
    raise GengapError(
        f"Cannot load the backbone {name} ({str(failure).splitlines()[0]}). Name a model on "
        "Hugging Face, such as timm/resnet18.a1_in1k, or a folder that `save_pretrained` wrote."
    ) from failure


def _encoder(name: str, **options: Any) -> nn.Module:
    import transformers

    load = partial(transformers.AutoModel.from_pretrained, name, use_safetensors=True, **options)
    model, report = load(output_loading_info=True)
    if hasattr(getattr(model, "timm_model", None), "dynamic_img_size"):
        # Without this, which other models refuse, a ViT of timm takes only the size it trained on.
        model = load(model_args=(model.config.model_args or {}) | {"dynamic_img_size": True})
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise GengapError(f"The backbone {name} lacks {missing[0]}. Choose a complete model.")
    if report["missing_keys"]:
        model.pooler = None  # A classifier's checkpoint has none, and it would be random.
    if hasattr(model, "vision_model"):
        model = model.vision_model
    elif model.main_input_name == "input_ids":
        return _TextEncoder(model, transformers.AutoTokenizer.from_pretrained(name, **options))
    if timm := getattr(model.config, "pretrained_cfg", None):
        return _ImageEncoder(model, timm["mean"], timm["std"])
    processor = transformers.AutoImageProcessor.from_pretrained(name, **options)
    return _ImageEncoder(model, processor.image_mean, processor.image_std)


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers would show a bar and a table of unused weights each time a network is built."""
    from transformers.utils import logging

    with ExitStack() as stack:
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            stack.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield
