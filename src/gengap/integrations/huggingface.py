"""The local effective dimension under Hugging Face's `Trainer`."""

import copy
import inspect
from typing import Any

from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState

from gengap._batches import Shard, shard_of
from gengap._compat import tree_map_only
from gengap._errors import GengapError
from gengap.fisher import check_count
from gengap.integrations._inputs import TrainingStep
from gengap.integrations._measurer import Measurer
from gengap.measures.effective_dimension import LocalDimension

__all__ = ["MeasureCallback"]


class MeasureCallback(TrainerCallback):
    """Measures the local effective dimension after training, and logs it through the Trainer.

    It reads the Trainer's own training set with the Trainer's collator, and logs `local_ed` and
    `local_ed_normalized`. Of a peft model it measures the trainable adapters. One batch is measured
    at the start, so that a model which cannot be measured fails before training. The model that
    `load_best_model_at_end` loads is logged as `best_local_ed`, and is left out of `history`.

    Args:
        every_n_epochs: Also measure after every so many epochs.
        every_n_steps: Also measure after every so many optimizer steps.
        before_training: Also measure the model as it starts, as step 0.
        data: What to measure on in place of the training set: a data set for the Trainer's
            collator, such as a part of the training set, or a DataLoader. `n` defaults to its size.
        **options: `n`, `fisher` and the rest, as for `gengap.local_effective_dimension`.

    Raises:
        GengapError: For an invalid setting.
    """

    def __init__(
        self,
        *,
        every_n_epochs: int | None = None,
        every_n_steps: int | None = None,
        before_training: bool = False,
        data: Any = None,
        **options: Any,
    ) -> None:
        for name, period in ("every_n_epochs", every_n_epochs), ("every_n_steps", every_n_steps):
            check_count(name, 1 if period is None else period, least=1)
        self.every_n_epochs, self.every_n_steps = every_n_epochs, every_n_steps
        self.before_training = before_training
        self._data, self._measurer = data, Measurer(**options)
        self._state = TrainerState()
        self._measured_step: int | None = None

    @property
    def result(self) -> LocalDimension | None:
        """The latest result; None before the first."""
        return self._measurer.result

    @property
    def history(self) -> list[dict[str, float]]:
        """The `step`, `epoch` and metrics of each measurement, also from before a resume."""
        # The Trainer keeps its log in each checkpoint. A later row of one step replaces an earlier.
        rows = {row["step"]: row for row in self._state.log_history if "local_ed" in row}
        return list(rows.values())

    @property
    def _model(self) -> nn.Module:
        assert self._trainer.model is not None
        return self._trainer.model

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **given: Any) -> None:
        self._trainer, self._state, self._measured_step = _calling_trainer(), state, None
        self._shard = self._find_shard(given["train_dataloader"])
        if self.before_training and state.global_step == 0:
            self._measure(state, control)
        else:
            self._measurer.check(self._model, self._shard)

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        # Unlike the hooks for the end of an epoch or of training, this comes before the checkpoint.
        periods = (self.every_n_epochs, state.epoch), (self.every_n_steps, state.global_step)
        is_due = any(period and count and count % period == 0 for period, count in periods)
        if is_due or (control.should_training_stop and not args.load_best_model_at_end):
            self._measure(state, control)

    def on_train_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        if args.load_best_model_at_end:
            # These may be an earlier step's weights, which must not pass for the last step's.
            self._measure(state, control, prefix="best_")
        elif self._measured_step != state.global_step:
            self._measure(state, control)

    def _measure(self, state: TrainerState, control: TrainerControl, prefix: str = "") -> None:
        metrics = self._measurer.measure(self._model, self._shard)
        self._measured_step = state.global_step
        # Logging clears the flag by which the Trainer would log its own loss at this step.
        should_log = control.should_log
        self._trainer.log({prefix + name: value for name, value in metrics.items()})
        control.should_log = should_log

    def _find_shard(self, loader: Any) -> Shard:
        trainer, data = self._trainer, self._data
        if isinstance(data, DataLoader):
            return shard_of(data, same_on_every_rank=True)
        if isinstance(trainer.train_dataset if data is None else data, IterableDataset):
            raise GengapError(
                "The data is a stream, which may be endless or readable only once. Give the "
                "callback a list or data set of examples: MeasureCallback(data=examples)."
            )
        if data is not None:
            loader = trainer.get_test_dataloader(data)
        # A collator that masks tokens may have a random generator of its own, which training needs.
        shared = {id(part): part for part in (trainer, *self._model.modules())}
        collate = copy.deepcopy(loader.collate_fn, shared)
        own = DataLoader(
            loader.dataset, trainer.args.per_device_train_batch_size, collate_fn=collate
        )
        shard = shard_of(own, same_on_every_rank=True)
        if type(trainer).compute_loss is Trainer.compute_loss:
            return shard

        def step(batch: Any) -> Any:
            inputs = tree_map_only(Tensor, lambda x: x.to(trainer.args.device), dict(batch))
            return trainer.compute_loss(self._model, inputs)

        model, is_empirical = self._model, self._measurer.options["fisher"] == "empirical"
        return TrainingStep("compute_loss", step, model, model, shard, is_empirical).prepare(shard)


def _calling_trainer() -> Trainer:
    """The Trainer hands its callbacks everything but itself, and only it can log."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(caller := frame.f_locals.get("self"), Trainer):
            return caller
        frame = frame.f_back
    raise GengapError("MeasureCallback works only under a Trainer. Elsewhere, use Measurer.")
