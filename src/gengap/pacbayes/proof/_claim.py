"""From stored bytes to a certificate. Certifying and verifying both go this one way."""

import math
from dataclasses import replace

from torch import Tensor

from gengap._errors import GengapError
from gengap._progress import progress_bar
from gengap._seeds import derive_seed, stable_generator
from gengap.bounds import (
    CERTIFICATE_FORMAT,
    INDEPENDENT_REPEATS,
    certified_error,
    kl_inverse,
    mean_logs,
    occam,
    refutation,
    risk_limit,
)
from gengap.losses import ERROR
from gengap.pacbayes.proof._arithmetic import full_precision
from gengap.pacbayes.proof._certificate import Certificate, Counts, Prior
from gengap.pacbayes.proof._groups import group_means
from gengap.pacbayes.proof._pretrained import PRETRAINED_BITS
from gengap.pacbayes.proof._problem import Problem
from gengap.pacbayes.proof._proof import Proof, Stored
from gengap.pacbayes.proof._risk import SubspaceClassifier
from gengap.pacbayes.proof._scores import check_outputs
from gengap.pacbayes.proof._start import some_of
from gengap.pacbayes.proof._storage import hash_files, unpack_prior_mean
from gengap.pacbayes.proof._subject import (
    VOUCHED_BUFFERS,
    count_distinct,
    sample_assumptions,
)

_DRAWS_PER_FLIP = 20_000


def flip_tolerance(draws: int) -> int:
    """How many predictions another machine's rounding may flip."""
    return math.ceil(draws / _DRAWS_PER_FLIP)


class Claim:
    """The classifier that `stored` holds, on the way to its certificate.

    Raises:
        GengapError: If the examples are copies, or `stored` does not fit the problem.
    """

    def __init__(self, proof: Proof, problem: Problem, stored: Stored) -> None:
        self.proof, self.problem = proof, problem
        self.design, self.files, self.seed = stored.design, stored.files, stored.seed(problem)
        proof.check_subject(problem.subject)
        proof.check_network(problem)
        problem.subject.refuse_copies()
        if self.design.vocabulary != problem.subject.vocabulary:
            raise GengapError(f"design.vocabulary must be {problem.subject.vocabulary}.")
        self.charges = problem.charges(self.design)
        self.loaded = proof.load(problem, stored)
        self.classifier = self.loaded.classifier

    def draws(self, at_least: int) -> int:
        """The predictions to count: whole passes, so that every example counts alike."""
        n = self.problem.n
        return n * max(1, math.ceil(at_least / n)) if self.proof.is_stochastic else n

    def count(self, draws: int, seed: str, shared: bool = False) -> Counts:
        """Count all errors that a certificate states. `shared` is that of `losses`."""
        problem, classifier = self.problem, self.classifier
        self._check_outputs()
        jobs = {"risk": (classifier, problem.certified, draws // problem.n)}
        if self.design.learnt_prior:
            prior_mean = unpack_prior_mean(self.files, self.design, problem.k)
            prior = SubspaceClassifier(problem.subspace, prior_mean, problem.layer_scales(()))
            jobs["prior"] = prior, problem.certified, 1
        if problem.test:
            jobs["test"] = classifier, problem.test, 1
            if self.proof.is_stochastic:
                jobs["mean"] = classifier.at_mean(), problem.test, 1
        total = sum(passes * len(targets) for _, (_, targets), passes in jobs.values())
        with progress_bar("Counting the errors", total) as advance:
            losses = {
                purpose: group_means(
                    network.losses(
                        rows, passes, derive_seed(int(seed, 16), purpose), shared, advance
                    ),
                    problem.subject.groups.get("test") if rows is problem.test else problem.groups,
                    problem.subject.loss.sizes(rows[1]),
                )
                for purpose, (network, rows, passes) in jobs.items()
            }
        is_binary = problem.subject.has_binary_losses
        errors = {name: (int if is_binary else float)(part.sum()) for name, part in losses.items()}
        return Counts(
            errors=errors["risk"],
            draws=draws,
            prior_errors=errors.get("prior"),
            test_errors=errors.get("test"),
            mean_test_errors=errors.get("mean", errors.get("test")),
            picked_or_wrong=self._picked_or_wrong(int(errors["risk"])),
            mean_logs=None if is_binary else mean_logs(losses["risk"].numpy()),
        )

    def certificate(self, counts: Counts, delta: float) -> Certificate:
        """Every term that follows from the stored classifier, these counts and δ."""
        problem, subject, loaded = self.problem, self.problem.subject, self.loaded
        is_stochastic, targets = self.proof.is_stochastic, subject.train[1]
        limit, constant = problem.loss_terms.limit, problem.best_constant
        shares = ("bound", "sampling") if is_stochastic else ("bound",)
        terms = Certificate(
            format=CERTIFICATE_FORMAT,
            error_bound=1.0,
            delta=delta,
            classifier="stochastic" if is_stochastic else "deterministic",
            prior=self._prior(),
            inequality=self.design.inequality,
            vacuous=True,
            chance_error=1 - 1 / len(targets.unique()) if subject.loss == ERROR else None,
            label_noise=subject.label_noise,
            n=problem.n,
            empirical_risk=limit * counts.errors / counts.draws,
            flip_tolerance=flip_tolerance(counts.draws),
            risk_limit=1.0,
            kl=loaded.kl,
            charges=self.charges,
            delta_shares=dict.fromkeys(shares, delta / len(shares)),
            estimates_paid_for=self.proof.estimates_paid_for,
            holdout_bound=self._holdout_bound(counts.prior_errors, delta),
            test_error=self._test_rate(counts.test_errors),
            mean_test_error=self._test_rate(counts.mean_test_errors),
            assumptions=self._assumptions(),
            design=self.design,
            counts=counts,
            sampling_seed=self.seed,
            fingerprints=subject.fingerprints,
            files=hash_files(self.files),
            probes=problem.probes,
            train_examples=len(targets),
            distinct_examples=count_distinct(subject.input_digests, subject.groups.get("train")),
            draw=loaded.draw,
            pretrained=problem.subspace.pins,
            constant_error=constant,
            picked=None if loaded.picked is None else len(loaded.picked),
            loss=None if subject.loss == ERROR else problem.loss_terms,
            grouped="train" in subject.groups,
            reserved=problem.reserved,
        )
        record = terms.to_record()
        bound = certified_error(record)
        return replace(
            terms,
            error_bound=bound,
            risk_limit=risk_limit(record),
            vacuous=bound >= (limit if constant is None else constant),
            refuted=refutation(record | {"error_bound": bound}) is not None,
        )

    def _picked_or_wrong(self, errors: int) -> int | None:
        if (picked := self.loaded.picked) is None:
            return None
        features, targets = self.problem.certified
        both = self.classifier.count_errors((features[picked], targets[picked]))
        return len(picked) + errors - both

    def _check_outputs(self) -> None:
        """Repeat the problem's checks at the final weights.

        A gate that starts at 0 may have hidden a branch that depends on the batch.
        """
        classifier, subspace = self.classifier.at_mean(), self.problem.subspace

        def classify(inputs: Tensor) -> Tensor:
            return next(classifier.scores(subspace.features(inputs), [stable_generator(0)]))

        with full_precision(subspace.device):
            check_outputs(subspace.loss, classify, *map(some_of, self.problem.subject.train))
        self.problem.check_network_of(classifier)

    def _prior(self) -> Prior:
        if self.problem.subspace.pins:
            return "pretrained+learnt" if self.design.learnt_prior else "pretrained"
        return "learnt" if self.design.learnt_prior else "data-free"

    def _test_rate(self, errors: float | None) -> float | None:
        problem = self.problem
        return None if errors is None else problem.loss_terms.limit * errors / problem.test_size

    def _holdout_bound(self, errors: float | None, delta: float) -> float | None:
        """The bound of a learnt prior's own network, which is a separate claim with its own δ.

        It pays for the parts of the design that shaped that network.
        """
        if errors is None:
            return None
        n, unused = self.problem.n, ["layer_scales", "prior_width"]
        # In the second code the inequality's word also selects the vocabulary and the contrasts,
        # so it must be paid. The first code may leave it out: the subspace's word uses only three
        # of its four values, so the two codes together still have a Kraft sum of at most 1.
        if self.design.is_in_first_code:
            unused.append("inequality")
        cost = math.fsum(nats for name, nats in self.charges.items() if name not in unused)
        errors = min(n, errors + flip_tolerance(n))
        if self.problem.subject.has_binary_losses:
            return occam(int(errors), n, cost / math.log(2), delta)
        return self.problem.loss_terms.limit * kl_inverse(errors / n, (cost - math.log(delta)) / n)

    def _assumptions(self) -> tuple[str, ...]:
        """Verifying compares these word for word, so their wording is part of the format."""
        subject = self.problem.subject
        assumptions = [
            *sample_assumptions(subject.loss, "train" in subject.groups),
            *subject.assumptions,
        ]
        if subject.data_free_buffers:
            names = ", ".join(sorted(subject.data_free_buffers))
            assumptions.append(f"{VOUCHED_BUFFERS}{names}.")
        if self.problem.subspace.pins:
            assumptions.append(
                "The pretrained weights owe nothing to these examples, and were chosen among at "
                f"most 2^{PRETRAINED_BITS} that all owe them nothing."
            )
        assumptions += self.proof.assumptions
        if self.design.learnt_prior:
            assumptions.append(
                "The prior's mean was trained on its own part of the examples alone. Verifying "
                "does not train again, so it cannot check this."
            )
        if subject.independent_repeats:
            assumptions.append(INDEPENDENT_REPEATS)
        return tuple(assumptions)
