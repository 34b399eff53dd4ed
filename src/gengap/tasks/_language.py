"""Each token of a text is predicted from those before it."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gengap._errors import GengapError
from gengap.tasks._classification import Classification
from gengap.tasks._task import Metric, Task

#: The target at the places that only fill a short text up, as in torch and Hugging Face.
PADDING = -100
_LONGEST_PATCH = 16


@dataclass(frozen=True)
class Language(Task):
    """Cross-entropy on the next token. Metrics are means over all tokens, without the padding.

    Logits are (texts, positions, vocabulary), and targets (texts, positions). The target at a
    position is the token that follows the input there.

    Attributes:
        tokens_per_text: The training set's mean. A text's summed loss is divided by it, so that the
            mean loss is in nats for each token, however the texts are split into batches and ranks.
        context: The most tokens that the network reads at once. A longer text is cut into pieces.
    """

    target_kind = "text"
    metrics = (
        Metric("bits", "bits for each token"),
        Metric("token_error", "share of wrong tokens", is_fraction=True),
    )

    tokens_per_text: float = 1.0
    context: int = 512

    @classmethod
    def for_targets(cls, targets: Tensor, **options: Any) -> Self:
        return cls(int((targets != PADDING).sum()) / len(targets), **options)

    @property
    def fisher_options(self) -> dict[str, Any]:
        return {"likelihood": "categorical", "class_dim": -1, "shift_labels": False}

    def logits_shape(self, targets: Tensor, num_classes: int) -> tuple[int, ...]:
        return *targets.shape, num_classes

    def check_network(self, network: nn.Module, inputs: Tensor) -> None:
        """Refuse a network that reads ahead, since it would see the tokens that it predicts."""
        inputs = inputs[:2]
        logits, length = self.logits(network(inputs), len(inputs)), inputs.shape[1]
        # Neighbouring cuts too, since a model that pools patches may leak at one place in each.
        for cut in {*range(1, min(length, _LONGEST_PATCH + 1)), (length + 1) // 2, length - 1}:
            changed = inputs.clone()
            changed[:, cut:] = (inputs[:, cut:] + 1) % logits.shape[-1]
            again = self.logits(network(changed), len(inputs))
            if not torch.allclose(logits[:, :cut], again[:, :cut], rtol=1e-4, atol=1e-4):
                raise GengapError(
                    "The model's prediction at one position depends on later tokens, so it can "
                    "copy its targets. Give its attention a causal mask, and pad its convolutions "
                    "on the left."
                )

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        nats = F.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), ignore_index=PADDING, reduction="none"
        )
        return nats.view(targets.shape).sum(dim=1) / self.tokens_per_text

    def evaluate(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        tokens = _without_padding(logits, targets)
        return {
            "bits": Classification().loss(*tokens) / math.log(2),
            "token_error": Classification().bounded_loss(*tokens),
        }

    def bounded_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return Classification().bounded_loss(*_without_padding(logits, targets))

    def margins(self, logits: Tensor, targets: Tensor) -> Tensor:
        return Classification().margins(*_without_padding(logits, targets))

    def best_constant(self, targets: Tensor) -> float:
        """The entropy of the tokens' own frequencies."""
        counts = targets[targets != PADDING].bincount().double()
        return torch.special.entr(counts / counts.sum()).sum().item() / math.log(2)


def _without_padding(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    real = targets != PADDING
    return logits[real], targets[real]
