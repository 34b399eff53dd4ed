"""How a language model's texts become tokens."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gengap._errors import GengapError
from gengap.models._hub import load_from_hub, load_tokenizer


@dataclass(frozen=True)
class Tokenizer:
    """Turns texts into lists of tokens.

    Attributes:
        encode: Gives each text's tokens, without marks for its start and end.
        vocabulary: The number of logits that the model gives at each position.
        start: The token that the model reads first, to predict a text's first token from.
        end: The token that follows every text.
        context: The most tokens that the model can read at once; None if there is no limit.
    """

    encode: Callable[[list[str]], list[list[int]]]
    vocabulary: int
    start: int
    end: int
    context: int | None = None


#: Each byte of UTF-8 is a token. No text holds the byte 0, so that marks the start and the end.
BYTES = Tokenizer(lambda texts: [list(text.encode()) for text in texts], 256, start=0, end=0)


def pretrained_tokenizer(name: str, download: bool = True) -> Tokenizer:
    """The tokenizer of a causal language model on Hugging Face, or in a folder.

    With `download=False`, no server is contacted.

    Raises:
        GengapError: If the model cannot be loaded, or has no token for the end of a text.
    """

    def load(source: str, options: dict[str, Any]) -> tuple[Any, Any]:
        from transformers import AutoConfig

        config = AutoConfig.from_pretrained(source, **options).get_text_config()
        return load_tokenizer(source, options), config

    tokenizer, config = load_from_hub(name, load, download)
    if (end := tokenizer.eos_token_id) is None:
        raise GengapError(
            f"{name} has no token for the end of a text. Choose a causal language model, such as "
            "distilbert/distilgpt2."
        )
    return Tokenizer(
        lambda texts: tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"],
        config.vocab_size,
        start=end if tokenizer.bos_token_id is None else tokenizer.bos_token_id,
        end=end,
        context=getattr(config, "max_position_embeddings", None),
    )
