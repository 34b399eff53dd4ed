"""Training one stage so that it can stop at any moment and go on to the same weights."""

from collections.abc import Sequence
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from gengap._errors import GengapError
from gengap._ranks import rank, sum_over_ranks
from gengap._seeds import derive_seed, seed_streams
from gengap.data import Batches
from gengap.runs._devices import lightning_placement
from gengap.runs._signals import TIME_LIMIT, Interrupted, listen_for_signals, stop_after_epoch
from gengap.runs.display import EpochProgress
from gengap.runs.stages._extras import users_loggers
from gengap.runs.stages._run import Run
from gengap.runs.store import (
    CHECKPOINT_FORMAT,
    AtomicCheckpointIO,
    checkpoint_path,
    read_checkpoint,
    warn_if_unreadable,
)


def fit(
    run: Run,
    module: pl.LightningModule,
    stage: str,
    epochs: int,
    *,
    batches: Batches | None = None,
    callbacks: Sequence[pl.Callback] = (),
    **options: Any,
) -> int:
    """Train `module` from the stage's checkpoint, if any, and return the epochs trained in all.

    The random streams and the order of the batches are seeded anew for each epoch, so the module's
    `state_dict`, its optimizers and its schedulers are all that a checkpoint needs. `options` go to
    the Trainer.
    """
    path = checkpoint_path(run.folder, stage)
    stored = read_checkpoint(path) if path.exists() else None
    saver = _EpochCheckpoint(run, stage, epochs, stored["gengap"]["epoch"] if stored else 0)
    run.history.rewind(stage, saver.epoch)
    if stored and stored["gengap"]["done"]:
        module.load_state_dict(stored["state_dict"])
    elif epochs:
        placement = lightning_placement(run.device, own_model=run.config.model.name == "custom")
        placement["plugins"].append(AtomicCheckpointIO())
        try:
            trainer = pl.Trainer(
                max_epochs=epochs,
                **placement,
                **options,
                callbacks=[*callbacks, saver],
                use_distributed_sampler=False,
                logger=users_loggers(run.config.trainer, run.folder) or False,
                enable_progress_bar=False,
                enable_model_summary=False,
                default_root_dir=run.folder,
            )
            with run.timed(stage), saver.progress:
                loader = batches or run.data.train_dataloader()
                trainer.fit(module, loader, ckpt_path=path if stored else None)
        except MisconfigurationException as error:
            raise GengapError(
                f"Lightning refuses this set-up: {error} Check trainer.callbacks, trainer.loggers, "
                "optimizer and scheduler."
            ) from error
    module.to(run.device)
    return saver.epoch


class _EpochCheckpoint(Checkpoint):
    """Records and saves each epoch. As a `Checkpoint`, it runs after the other hooks."""

    def __init__(self, run: Run, stage: str, epochs: int, epoch: int) -> None:
        self.run, self.stage, self.epoch = run, stage, epoch
        self.done = self._has_saved = False
        self.progress = EpochProgress(run.printer, run.record.task, stage, epoch, epochs)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        listen_for_signals()  # Lightning has put in its own handler, which would exit with 0.
        if trainer.global_step:
            position = {"epoch": trainer.current_epoch, "step": trainer.global_step}
            self.run.attempts[-1]["resumed"][self.stage] = position
            self.run.printer.say(f"{self.stage}: going on after epoch {trainer.current_epoch}")
            self.run.save()

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # The ranks share a posterior's noise, but each has its own dropout and augmentation.
        own = [rank()] if rank() and self.stage == "train" else []
        seed_streams(derive_seed(self.run.config.seed, self.stage, trainer.current_epoch, *own))
        trainer.callback_metrics.clear()

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.epoch = trainer.current_epoch + 1
        is_last = self.epoch == trainer.max_epochs or trainer.should_stop
        metrics = {name: value.item() for name, value in trainer.callback_metrics.items()}
        self.run.log(self.stage, self.epoch, {"step": trainer.global_step, **metrics})
        self.progress.show(self.epoch, metrics, is_last)
        if not is_last:
            self._save(trainer, self.epoch % self.run.config.trainer.checkpoint_every == 0)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # Only now, since a callback that averages weights puts them in after the last epoch.
        self.done = True
        self._save(trainer, is_due=True)

    def _save(self, trainer: pl.Trainer, is_due: bool) -> None:
        asked = torch.tensor(int(stop_after_epoch.is_set()), device=self.run.device)
        must_stop = bool(sum_over_ranks(asked))
        if is_due or must_stop:
            self.run.save()  # First, so that the history never lags behind the checkpoint.
            for logger in trainer.loggers:
                logger.save()
            path = checkpoint_path(self.run.folder, self.stage)
            trainer.save_checkpoint(path, weights_only=False)
            if self.run.is_lead and not self._has_saved:
                warn_if_unreadable(path)
            self._has_saved = True
        if must_stop:
            raise Interrupted(TIME_LIMIT)

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["gengap"] = {"format": CHECKPOINT_FORMAT, "epoch": self.epoch, "done": self.done}
