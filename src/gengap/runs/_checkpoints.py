"""Lightning's checkpoints, written atomically and read without running code."""

import io
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins import TorchCheckpointIO

from gengap._errors import GengapError
from gengap._files import write_atomically

FORMAT = 1


def checkpoint_path(run_dir: Path, stage: str) -> Path:
    return run_dir / "checkpoints" / f"{stage}.ckpt"


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Lightning's dictionary. Its key `gengap` holds `format`, `epoch` and `done`."""
    content = path.read_bytes()
    try:
        checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        version = checkpoint["gengap"]["format"]
    except Exception as error:  # Damaged bytes can raise anything.
        raise GengapError(
            f"{path} is damaged or not a gengap checkpoint. Restore it, or start the run again "
            "with fresh=true."
        ) from error
    if version != FORMAT:
        raise GengapError(
            f"{path} has format {version}, and this gengap reads format {FORMAT}. Upgrade gengap."
        )
    return checkpoint


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        write_atomically(Path(path), content.getvalue())

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))
