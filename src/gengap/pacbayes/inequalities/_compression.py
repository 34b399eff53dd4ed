"""Sample compression, for a kernel head on fixed features. docs/compression.md has the proof."""

from gengap._errors import GengapError
from gengap._ranks import from_first_rank
from gengap.pacbayes._settings import Settings
from gengap.pacbayes.coding import AUTO, Design
from gengap.pacbayes.fit import search_learners
from gengap.pacbayes.inequalities._inequality import Inequality, Minimise
from gengap.pacbayes.proof import (
    Headless,
    KernelClassifier,
    Loaded,
    Picker,
    Problem,
    Stored,
    content_order,
    pack,
    unpack,
)


class Compression(Inequality):
    """The head is made from a few picked examples, and costs nothing beyond its design.

    The file only lists their places in the `content_order`. Loading picks them all again, since
    the bound holds for that learner's own picks alone.
    """

    name = "compression"
    file = "picks.safetensors"

    def check_settings(self, settings: Settings) -> None:
        if settings.k not in (None, AUTO) or settings.prior_fraction:
            raise GengapError(
                "Sample compression has no subspace and no prior. Leave k and prior_fraction out."
            )

    def fit(self, problem: Problem, settings: Settings, minimise: Minimise, shared: bool) -> Stored:
        examples = Headless(problem.subspace).head_inputs(problem.certified)
        order = content_order(problem.subject, problem.seed)
        width, picking, places = search_learners(examples, order, problem.width, settings)
        prior = (None, settings.projector, self.name, None, ())
        design = Design(problem.seed, *prior, width, problem.subject.vocabulary, picking)
        stored = Stored(design, {self.file: pack({"places": places.int()})})
        return from_first_rank(stored) if shared else stored

    def load(self, problem: Problem, stored: Stored) -> Loaded:
        design, headless = stored.design, Headless(problem.subspace)
        assert design.picking is not None
        order = content_order(problem.subject, design.seed)
        examples = headless.head_inputs(problem.certified)
        picker = Picker(examples, order, problem.width, design.width, design.picking.ridge)
        picker.replay(design.picking)
        (places,) = unpack(stored.files, self.file, "places")
        if places.tolist() != picker.places.tolist():
            raise GengapError(
                f"Replaying design.picking and design.width picks other examples than {self.file} "
                "lists. Either they were changed, or the features differ by more than rounding."
            )
        return Loaded(KernelClassifier(headless, picker.head()), picked=order[picker.places])
