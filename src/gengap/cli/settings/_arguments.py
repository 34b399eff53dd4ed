"""The command's words, as Hydra needs them."""

import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException


def is_override(word: str) -> bool:
    return word.startswith("~") or ("=" in word and not word.startswith("-"))


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def quoted(word: str) -> str:
    """`key=value`, with quotes around what Hydra's grammar refuses: `été`, `epoch=3.ckpt`."""
    if not is_override(word) or _parses(word):
        return word
    key, _, values = word.partition("=")

    def quote(value: re.Match[str]) -> str:
        if _parses(f"key={value[0]}"):
            return value[0]
        return QuotedString(value[0], Quote.single).with_quotes()

    return f"{key}={re.sub(r'[^][,]+', quote, values)}"


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([override])
    except HydraException:
        return False
    return True


def with_implied_overrides(words: list[str]) -> list[str]:
    given = {key_of(word): word.partition("=")[2] for word in words if is_override(word)}
    is_about_the_mlp = any(key.partition(".")[0] in ("model", "optimizer") for key in given)
    demo = "demo_mlp" if is_about_the_mlp else "demo"
    implied = [f"experiment={demo}"] if _varies_the_demo(given) else []
    if "hydra/launcher" in given:  # Without -m, Hydra would ignore it and train on the login node.
        implied.append("hydra.mode=MULTIRUN")
    # Next to the other overrides, since Hydra's parser wants them all in one stretch.
    first = next((i for i, word in enumerate(words) if is_override(word)), 0)
    return [*words[:first], *implied, *words[first:]]


def _varies_the_demo(given: dict[str, str]) -> bool:
    """A demo's certificate and sizes suit its own data, network and optimizers alone."""
    return (
        not {"experiment", "data", "weights"} & given.keys()
        and given.get("model", "mlp") == "mlp"
        and set(given.get("optimizer", "sgd").split(",")) <= {"sgd", "adam"}
        and not any(key.endswith("._target_") for key in given)
    )
