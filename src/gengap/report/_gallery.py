"""Turning a report's figures into files, which is most of its work."""

import base64
import itertools
import multiprocessing
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from gengap.report.figures import Illustration
from gengap.runs.display import render

_PIXELS_PER_INCH = 140
_NAME_BYTES = 180  # File systems allow 255, and an atomic write adds to the name.
_WORKERS = min(4, os.cpu_count() or 1)


@dataclass(frozen=True)
class _Rendered:
    name: str
    caption: str
    width: int
    files: dict[str, bytes]


class Gallery:
    """A context that draws and renders figures. When it ends, its attributes are complete.

    Args:
        title: A heading for every figure.
        in_parallel: Whether forked processes do the work, while the caller goes on.

    Attributes:
        files: The content of each file, by its path within the report.
        images: For each figure on the page, its `caption`, its `width` and its `image` in base 64.
        failures: A notice for each figure that could not be drawn.
    """

    def __init__(self, title: str | None, in_parallel: bool) -> None:
        self.files: dict[str, bytes] = {}
        self.images: list[dict[str, Any]] = []
        self.failures: list[str] = []
        self._title = title
        self._pending: list[Callable[[], list[_Rendered | str]]] = []
        self._workers = None
        if in_parallel:
            self._workers = ProcessPoolExecutor(_WORKERS, multiprocessing.get_context("fork"))

    def add(self, illustrate: Callable[..., Iterable[Illustration]], *arguments: Any) -> None:
        """Take the figures of `illustrate(*arguments)`."""
        work = partial(_render_all, self._title, illustrate, *arguments)
        self._pending.append(self._workers.submit(work).result if self._workers else work)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._workers:
            self._workers.shutdown(cancel_futures=error_type is not None)
        for result in () if error_type else (x for work in self._pending for x in work()):
            if isinstance(result, str):
                self.failures.append(result)
                continue
            stem, image = self._free_stem(result.name), base64.b64encode(result.files["png"])
            self.files |= {f"{stem}.{kind}": content for kind, content in result.files.items()}
            self.images.append(
                {"caption": result.caption, "width": result.width, "image": image.decode()}
            )

    def _free_stem(self, name: str) -> str:
        """A figure's path without extension. Names that differ only in punctuation get numbers."""
        safe = re.sub(r"[^\w.-]", "_", name.replace(" (", "-").replace(")", ""))
        stem = "figures/" + safe.encode()[-_NAME_BYTES:].decode(errors="ignore")
        stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        return next(free for free in stems if f"{free}.png" not in self.files)


def _render_all(
    title: str | None, illustrate: Callable[..., Iterable[Illustration]], *arguments: Any
) -> list[_Rendered | str]:
    """Each figure's files, or else a notice of why it has none."""
    results: list[_Rendered | str] = []

    @contextmanager
    def noting_failure() -> Iterator[None]:
        try:
            yield
        except (ValueError, ArithmeticError) as error:  # Matplotlib has no axis up to 1e308, say.
            results.append(f"A figure is missing, since its values cannot be drawn: {error}")

    with noting_failure():
        for illustration in illustrate(*arguments):
            with noting_failure():
                figure = illustration.titled(title).figure
                width = round(figure.get_figwidth() * _PIXELS_PER_INCH)
                files = {kind: render(figure, kind) for kind in ("png", "pdf")}
                results.append(_Rendered(illustration.name, illustration.caption, width, files))
    return results
