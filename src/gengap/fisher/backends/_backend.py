"""What the rest of the measurement needs of a backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from gengap._batches import Batch
from gengap.fisher.backends._dry_run import DryRun
from gengap.fisher.kfac import FactorSums
from gengap.fisher.model import Network
from gengap.fisher.outputs import DirectionChooser


class Backend(ABC):
    """Sends the directions that `choose` picks through `network`, and adds to `factors`.

    It tells `advance` how many more examples are done, which may be a fraction.
    """

    def __init__(
        self,
        network: Network,
        dry_run: DryRun,
        choose: DirectionChooser,
        factors: FactorSums,
        advance: Callable[[float], None],
    ) -> None:
        self._network, self._dry_run, self._choose = network, dry_run, choose
        self._factors, self._advance = factors, advance

    @abstractmethod
    def add(self, batch: Batch) -> None:
        """Add each example of `batch` once."""
