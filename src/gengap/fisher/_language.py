"""The conventions of Hugging Face's language models, read without importing transformers."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gengap._batches import Batch


@dataclass(frozen=True)
class LanguageModel:
    """A model that predicts tokens."""

    vocabulary: int
    #: Whether its logits at one position predict the label at the next.
    causal: bool
    #: Whether a decoder reads the labels, so that `attention_mask` belongs to the inputs alone.
    encoder_decoder: bool

    @classmethod
    def within(cls, model: nn.Module) -> "LanguageModel | None":
        """The outermost one in `model`, which may be a wrapper such as peft's."""
        module: Any
        for module in model.modules():
            if hasattr(type(module), "can_generate"):
                vocabulary = getattr(module.get_output_embeddings(), "out_features", None)
                if vocabulary is not None:
                    both = bool(getattr(module.config, "is_encoder_decoder", False))
                    return cls(vocabulary, module.can_generate() and not both, both)
        return None

    def shifts(self, batch: Batch, ignore_index: int) -> bool:
        """Whether the labels stand under their own tokens, as collators put them."""
        labels, tokens = batch.targets, _tokens(batch.inputs)
        if not self.causal or labels is None or labels.ndim != 2:
            return False
        if tokens is None:
            return True
        if tokens.shape != labels.shape:
            return False
        tokens, given = tokens.to(labels), labels != ignore_index
        are_next = torch.equal(labels[:, :-1][given[:, :-1]], tokens[:, 1:][given[:, :-1]])
        return torch.equal(labels[given], tokens[given]) or not are_next


def _tokens(inputs: Any) -> Tensor | None:
    if isinstance(inputs, dict):
        return inputs.get("input_ids")
    return inputs if isinstance(inputs, Tensor) else inputs[0]
