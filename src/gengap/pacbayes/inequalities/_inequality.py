"""What every inequality must say."""

from abc import abstractmethod
from collections.abc import Callable

from gengap.pacbayes._settings import Settings
from gengap.pacbayes.fit import Objective
from gengap.pacbayes.proof import Problem, Proof, Stored

#: Trains an objective in place: the library's own loop, or Lightning's in a run.
Minimise = Callable[[Objective], object]


class Inequality(Proof):
    """A `Proof` together with the way to find a classifier for it."""

    def check_settings(self, settings: Settings) -> None:
        """Raise a `GengapError`, before any work, if this inequality cannot honour `settings`."""

    @abstractmethod
    def fit(self, problem: Problem, settings: Settings, minimise: Minimise, shared: bool) -> Stored:
        """Find a classifier with a low bound. Only what this returns reaches the proof.

        Args:
            problem: The network and the features of its examples.
            settings: The user's choices.
            minimise: Runs each stage of training.
            shared: Whether all ranks make this call with the same problem, and may share the work.
                They must then return the very same bytes, since they share the counting.
        """
