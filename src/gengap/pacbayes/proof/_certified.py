"""A classifier together with its certificate."""

import json
import secrets
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gengap._display import ShownAsText
from gengap._errors import GengapError
from gengap._files import write_atomically
from gengap._seeds import stable_generator
from gengap.bounds import refutation
from gengap.pacbayes._settings import Settings
from gengap.pacbayes.proof._arithmetic import full_precision
from gengap.pacbayes.proof._certificate import Certificate
from gengap.pacbayes.proof._claim import Claim
from gengap.pacbayes.proof._order import write_order
from gengap.pacbayes.proof._risk import Classifier
from gengap.pacbayes.proof._storage import pack
from gengap.pacbayes.proof._whole_state import refuse_unstored_draws

CERTIFICATE_FILE = "certificate.json"


class RefutedError(GengapError):
    """The test set shows that a bound is false, so one of its assumptions must be broken.

    Attributes:
        network: The trained network, so that the work is not lost. It has no certificate.
    """

    network: nn.Module


@dataclass(frozen=True, eq=False)
class Certified(ShownAsText):
    """A classifier with its certificate. Printing it states the claim and its assumptions.

    Attributes:
        certificate: Every term of the bound.
        settings: Those of the fit, with the values that gengap chose. Passing them to `certify`
            gives the same certificate without the trials. After `verify` this is None.
    """

    certificate: Certificate
    _claim: Claim = field(repr=False)
    settings: Settings | None = None

    @property
    def classifier(self) -> Classifier:
        """What the certificate is about, as a function of the subspace's features."""
        return self._claim.classifier

    def __str__(self) -> str:
        return str(self.certificate)

    def predict(self, inputs: Tensor | np.ndarray) -> Tensor:
        """Predict with the certified classifier. A stochastic one draws anew for each input.

        Args:
            inputs: A batch of inputs, prepared like the training set's.

        Returns:
            The class of each. With `Absolute` or `Squared` it is a row of predicted targets, with
            `TokenBits` the smoothed log probabilities, and with `Bounded` the network's output.
        """
        classifier = self.classifier
        generator = stable_generator(secrets.randbits(63))
        with full_precision(classifier.subspace.device):
            inputs = torch.as_tensor(inputs)
            inputs = inputs.float() if inputs.is_floating_point() else inputs
            parts = classifier.subspace.features(inputs).split(1024)
            scores = (next(classifier.scores(x, [generator])) for x in parts)
            return torch.cat(list(map(classifier.subspace.loss.predict, scores)))

    def network(self) -> nn.Module:
        """The certified network, as an ordinary module.

        Returns:
            A new copy in eval mode. A stochastic classifier (`maurer`, `catoni`) is no single
            network, so there it is the one at the posterior's mean, which is not certified.
            If the loss has a `mean` or `std`, the module applies them to its `network`.
        """
        with full_precision(self.classifier.subspace.device):
            return self.classifier.subspace.loss.predictor(self.classifier.network())

    def export(self, path: str | Path) -> None:
        """Write the `state_dict` of `network()` as safetensors.

        Args:
            path: The file to write.

        Raises:
            GengapError: If the network draws something at random that its `state_dict` leaves out.
        """
        subject = self._claim.problem.subject
        refuse_unstored_draws(subject.model_factory, subject.train[0][:2])
        write_atomically(Path(path), pack(self.network().state_dict()))

    def save(self, folder: str | Path) -> None:
        """Write all that `gengap.verify` needs, apart from the factory and the data.

        Args:
            folder: Where to write. It is made if need be.

        Raises:
            GengapError: If this is the result of `verify(..., fresh=True)`.
        """
        if self.certificate.sampling_seed != self._claim.seed:
            raise GengapError("A fresh estimate cannot be verified. Keep the stored certificate.")
        self.save_weights(Path(folder))
        subject = self._claim.problem.subject
        splits = {"train": subject.train, "test": subject.test}
        write_order(Path(folder), {name: [split] for name, split in splits.items() if split})
        text = json.dumps(self.certificate.to_record(), indent=2) + "\n"
        write_atomically(Path(folder) / CERTIFICATE_FILE, text)

    def save_weights(self, folder: Path) -> None:
        """Write the files that hold the classifier, and not the certificate."""
        for name, content in self._claim.files.items():
            write_atomically(folder / name, content)

    def raise_if_refuted(self) -> None:
        """Raise a `RefutedError` if the test set refutes the bound."""
        if reason := refutation(self.certificate.to_record()):
            error = RefutedError(reason)
            error.network = self.network()
            raise error
