"""Certifying and verifying a user's own network."""

import json
from collections.abc import Sequence
from pathlib import Path

from gengap._errors import GengapError
from gengap.pacbayes._certificate import Certificate
from gengap.pacbayes._certification import Certification
from gengap.pacbayes._certified import CERTIFICATE_FILE, Certified
from gengap.pacbayes._check import check
from gengap.pacbayes._loop import minimise
from gengap.pacbayes._settings import Settings
from gengap.pacbayes._start import ModelFactory
from gengap.pacbayes._task import Data, user_task


def certify(
    model_factory: ModelFactory,
    data: Data,
    settings: Settings | None = None,
    *,
    test_data: Data | None = None,
    seed: int = 0,
    architecture_bits: float = 0,
    data_free_buffers: Sequence[str] = (),
) -> Certified:
    """Train a classifier on `data`, and prove a limit on its error on new examples.

    It runs on the device of the factory's network. The certificate pays for `settings` and `seed`,
    so tune those freely. It has to assume that the examples are i.i.d., and that the architecture
    and the preprocessing owe nothing to them.

    Args:
        model_factory: Builds a new, untrained network that returns class scores.
        data: `(inputs, targets)`, or a `Dataset` of such pairs.
        test_data: Only for the test errors beside the bound.
        architecture_bits: log₂ N, if the architecture and the preprocessing are one of N that were
            listed before any run on this data.
        data_free_buffers: Buffers that you vouch for, such as fixed filters.
    """
    if not isinstance(settings, Settings | None):
        raise GengapError(f"settings is {settings!r}. Pass gengap.pacbayes.Settings(...).")
    task = user_task(model_factory, data, test_data, architecture_bits, data_free_buffers)
    certification = Certification(task, settings or Settings(), seed)
    minimise(certification.subspace_objective(), seed)
    objective = certification.bound_objective()
    minimise(objective, seed)
    return certification.finish(objective)


def verify(
    folder: str | Path,
    model_factory: ModelFactory,
    data: Data,
    *,
    test_data: Data | None = None,
    architecture_bits: float = 0,
    data_free_buffers: Sequence[str] = (),
    fresh: bool = False,
) -> Certified:
    """Check what `Certified.save` wrote, given the arguments that `certify` had.

    Raises a `GengapError` that names the wrong term. With `fresh`, it also estimates the risk with
    new randomness, and returns that estimate's certificate.
    """
    path = Path(folder) / CERTIFICATE_FILE
    try:
        record = dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        remedy = "Restore it" if path.exists() else "Name the folder that `Certified.save` wrote"
        raise GengapError(f"{path} cannot be read ({error}). {remedy}.") from error
    task = user_task(model_factory, data, test_data, architecture_bits, data_free_buffers)
    return check(Certificate.from_record(record), path.parent, task, fresh)
