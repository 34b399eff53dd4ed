"""The files that a finished run leaves beside its record, and whether they are still whole."""

from pathlib import Path

from gengap._errors import GengapError
from gengap._files import file_digest
from gengap.runs.store._history import HISTORY_FILE
from gengap.runs.store._record import Record
from gengap.runs.store._weights import WEIGHTS_FILE

SPECTRUM_FILE = "spectrum.safetensors"
_DIGEST_KEYS = {
    WEIGHTS_FILE: "weights_sha256",
    SPECTRUM_FILE: "spectrum_sha256",
    HISTORY_FILE: "history_sha256",
}


def seal(record: Record, run_dir: Path) -> None:
    """Note the digests of the results' files in `record`."""
    for name, key in _DIGEST_KEYS.items():
        if (run_dir / name).exists():
            record.provenance[key] = file_digest(run_dir / name)


def damaged_results(record: Record, run_dir: Path) -> dict[str, str]:
    """What is wrong with each file. The first release noted no digests, except a certificate's."""
    written = {
        WEIGHTS_FILE: "train" in record.config["stages"],
        SPECTRUM_FILE: record.effective_dimension,
        HISTORY_FILE: True,
    }
    digests = {name: record.provenance.get(_DIGEST_KEYS[name]) for name in written if written[name]}
    problems = {}
    for name, digest in (digests | (record.certificate or {}).get("files", {})).items():
        if not (run_dir / name).is_file():
            problems[name] = "is missing"
        elif digest not in (None, file_digest(run_dir / name)):
            problems[name] = "has changed"
    return problems


def require_whole(record: Record, run_dir: Path, name: str) -> None:
    if problem := damaged_results(record, run_dir).get(name):
        raise GengapError(f"{run_dir / name} {problem}. Restore it, or run again with fresh=true.")
