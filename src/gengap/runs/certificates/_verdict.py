"""What the verifier reports: the certificate, and what it was checked against."""

from dataclasses import dataclass
from pathlib import Path

from torch import nn

from gengap._files import write_atomically
from gengap.pacbayes import Certified, HoldoutCertificate
from gengap.pacbayes.proof import pack


@dataclass(frozen=True)
class CertifiedModel:
    """A trained network with its hold-out certificate. It reads like `Certified`."""

    certificate: HoldoutCertificate
    model: nn.Module

    def network(self) -> nn.Module:
        return self.model

    def export(self, path: Path) -> None:
        write_atomically(path, pack(self.model.state_dict()))


@dataclass(frozen=True)
class Verdict:
    """A verified certificate. Its data and network are named by what the verifier itself read.

    Attributes:
        data: Where the examples came from, and what they are.
        network: What built the network.
    """

    certified: Certified | CertifiedModel
    data: str
    network: str

    @property
    def is_stochastic(self) -> bool:
        return self.certified.certificate.to_record()["classifier"] == "stochastic"

    def __str__(self) -> str:
        certificate = self.certified.certificate
        split = "train" if isinstance(self.certified, Certified) else "test"
        units = "groups" if certificate.grouped else "examples"
        return (
            f"Read: {self.data}\n"
            f"Certified on n = {certificate.n:,} {units}, from a "
            f"{'training' if split == 'train' else 'test'} set with the SHA-256 "
            f"{certificate.fingerprints[split][:12]}.\n"
            f"Network: {self.network}\n{certificate}"
        )
