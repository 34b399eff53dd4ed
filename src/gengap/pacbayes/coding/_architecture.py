"""The prefix code over the networks of `gengap.models.Architecture`.

A certificate pays for the length of its architecture's word, so it stays valid however the
architecture was found. That holds only because the language was fixed before any such search:
a word keeps its meaning and its length for ever, and a new word may not be invented for data that
has been studied already.
"""

from collections.abc import Sequence

from gengap._errors import GengapError
from gengap.pacbayes.coding._numbers import encode_choice, encode_count, encode_number

#: Each word in the order of its code, with how many numbers follow it. `mlp` says how many.
WORDS: dict[str, int | None] = {
    "[": 0, "|": 0, "]": 0, "relu": 0, "tanh": 0, "maxpool": 1, "shift": 1, "scale": 1, "power": 1,
    "center": 1, "demean": 1, "unit": 0, "constant": 1, "products": 0, "channels": 2, "opponent": 1,
    "crop": 1, "deskew": 0, "straighten": 2, "gabor": 5, "phases": 5, "edges": 3, "fourier": 3,
    "pool": 2, "highpass": 2, "contrast": 2, "conv": 2, "linear": 1, "head": 0, "output": 0,
    "lenet": 0, "mlp": None,
}  # fmt: skip
#: The words that make class scores. Exactly one stands in an architecture, as its last.
ENDINGS = ("head", "output", "lenet", "mlp")
_BITS_PER_WORD = 5


def encode_architecture(steps: Sequence[tuple[str, Sequence[float]]]) -> str:
    """Words with their numbers. A reader knows where each word ends, and stops at an ending."""
    code = ""
    for position, (word, numbers) in enumerate(steps, start=1):
        code += encode_choice(word, list(WORDS), _BITS_PER_WORD)
        if (word in ENDINGS) != (position == len(steps)) or WORDS[word] not in (None, len(numbers)):
            raise GengapError(f"The design code has no {word} {numbers} in this place.")
        code += encode_count(len(numbers)) if WORDS[word] is None else ""
        code += "".join(map(encode_number, numbers))
    return code
