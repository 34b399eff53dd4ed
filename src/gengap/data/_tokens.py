"""Texts as the inputs and targets of a language model."""

from dataclasses import replace

import numpy as np
import torch

from gengap._memory import require_memory
from gengap.data._examples import DataSplits, Examples
from gengap.models import Tokenizer
from gengap.tasks import PADDING


def tokenized(texts: DataSplits, tokenizer: Tokenizer, context: int) -> DataSplits:
    """Make each token the target of the one before it, from a text's start mark to its end mark.

    Args:
        texts: Rows of UTF-8 bytes that are padded with zeros, as `load_text` gives them.
        tokenizer: The model's tokenizer.
        context: The most tokens in one example. A longer text becomes several examples, which all
            stay in its split and form one group. So does a test text that is longer than every
            training example.

    Returns:
        Inputs and targets of shape (examples, positions), filled up on the right.

    Raises:
        GengapError: If they would not fit in memory.
    """
    context = min(context, tokenizer.context or context)
    pieces = [_pieces(texts.train, tokenizer, context)]
    # The width sizes the network, so the test set must have no say in it.
    width = max(len(tokens) - 1 for _, tokens in pieces[0])
    pieces.append(_pieces(texts.test, tokenizer, width))
    require_memory(
        16 * width * sum(map(len, pieces)),
        "Holding the tokens",
        "Lower task.context, or cut the text.",
    )

    def examples(original: Examples, split: list[tuple[int, list[int]]]) -> Examples:
        inputs = np.full((len(split), width), tokenizer.end)
        targets = np.full_like(inputs, PADDING)
        for row, (_, tokens) in enumerate(split):
            inputs[row, : len(tokens) - 1], targets[row, : len(tokens) - 1] = (
                tokens[:-1],
                tokens[1:],
            )
        owners = np.array([text for text, _ in split])
        groups = original.groups[owners] if original.groups is not None else None
        if groups is None and len(split) > len(original):
            groups = owners
        return Examples(torch.from_numpy(inputs), torch.from_numpy(targets), groups=groups)

    train, test = map(examples, (texts.train, texts.test), pieces)
    return replace(texts, train=train, test=test, vocabulary=tokenizer.vocabulary)


def _pieces(texts: Examples, tokenizer: Tokenizer, context: int) -> list[tuple[int, list[int]]]:
    """Each piece of each text, after that text's index. Two pieces share the token at their cut."""
    strings = [row.tobytes().rstrip(b"\0").decode() for row in texts.inputs.byte().numpy()]
    marked = ([tokenizer.start, *tokens, tokenizer.end] for tokens in tokenizer.encode(strings))
    return [
        (index, tokens[start : start + context + 1])
        for index, tokens in enumerate(marked)
        for start in range(0, len(tokens) - 1, context)
    ]
