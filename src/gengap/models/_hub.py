"""Loading from Hugging Face or a folder: the local copy first, no code, and safetensors alone."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from gengap._errors import GengapError
from gengap._seeds import borrowed_streams

T = TypeVar("T")

_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")


def load_from_hub(name: str, load: Callable[[str, dict[str, Any]], T], download: bool = True) -> T:
    """Run `load` on this machine's copy of a model, or else fetch the model for it.

    Args:
        name: A model on Hugging Face, or a folder that `save_pretrained` wrote.
        load: Gets a name or folder and some options, and passes both to each `from_pretrained`.
        download: With False, no server is contacted.

    Returns:
        What `load` returns. The caller's random stream is left as it was.

    Raises:
        GengapError: If transformers is missing, or the model or its safetensors cannot be found.
    """
    for local in (True, False) if download and not Path(name).is_dir() else (True,):
        try:
            with _quietly(), borrowed_streams():
                source = _local_folder(name) if local else name
                # Without such a file, transformers would ask the hub to convert the model.
                _require_one_of(_WEIGHTS, source)
                return load(source, {"local_files_only": local, "trust_remote_code": False})
        except ImportError as error:
            raise GengapError(
                f"A pretrained model needs more packages ({error}). Run: pip install transformers "
                "timm"
            ) from error
        except GengapError:
            raise
        except (OSError, ValueError) as error:
            failure = error
    raise GengapError(
        f"Cannot load the pretrained model {name} ({str(failure).splitlines()[0]}). Name a model "
        "on Hugging Face, such as timm/resnet18.a1_in1k, or a folder that `save_pretrained` wrote."
    ) from failure


def load_tokenizer(source: str, options: dict[str, Any]) -> Any:
    """A model's tokenizer, for a function that `load_from_hub` calls."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(source, **options)
    # A copy may hold the weights alone. transformers 5 then makes a tokenizer that knows no word.
    if files := tokenizer.vocab_files_names:
        _require_one_of(["tokenizer.json", *files.values()], source)
    return tokenizer


def _local_folder(name: str) -> str:
    """Given a name, the libraries contact the hub in spite of `local_files_only`."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return name
    if not isinstance(config := try_to_load_from_cache(name, "config.json"), str):
        raise OSError("this machine has no copy")
    return str(Path(config).parent)


def _require_one_of(files: Sequence[str], source: str) -> None:
    from transformers.utils import cached_file

    if not any(cached_file(source, f, _raise_exceptions_for_missing_entries=False) for f in files):
        raise OSError(f"no {files[0]} was found, or its host cannot be reached")


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers would show a bar and a table of unused weights each time a network is built."""
    from transformers.utils import logging

    with ExitStack() as stack:
        # An adapter may name a base model, which is not checked for safetensors beforehand.
        if _NO_CONVERSION not in os.environ:
            os.environ[_NO_CONVERSION] = "1"
            stack.callback(os.environ.pop, _NO_CONVERSION)
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            stack.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield
