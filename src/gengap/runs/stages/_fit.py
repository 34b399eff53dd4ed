"""Training one stage so that it can stop at any moment and go on to the same weights."""

from collections.abc import Sequence
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Checkpoint

from gengap._ranks import sum_over_ranks
from gengap._seeds import derive_seed
from gengap.data import Batches
from gengap.runs._devices import lightning_placement
from gengap.runs._signals import TIME_LIMIT, Interrupted, listen_for_signals, stop_after_epoch
from gengap.runs.display import EpochProgress
from gengap.runs.stages._run import Run
from gengap.runs.store import (
    CHECKPOINT_FORMAT,
    AtomicCheckpointIO,
    checkpoint_path,
    read_checkpoint,
)


def fit(
    run: Run,
    module: pl.LightningModule,
    stage: str,
    epochs: int,
    *,
    batches: Batches | None = None,
    callbacks: Sequence[pl.Callback] = (),
) -> int:
    """Train `module` from the stage's checkpoint, if any, and return the epochs trained in all.

    Torch's random stream and the order of the batches are seeded anew for each epoch, so the
    module's `state_dict`, its optimizers and its schedulers are all that a checkpoint needs.
    """
    path = checkpoint_path(run.folder, stage)
    stored = read_checkpoint(path) if path.exists() else None
    saver = _EpochCheckpoint(run, stage, epochs, stored["gengap"]["epoch"] if stored else 0)
    run.rewind(stage, saver.epoch)
    if stored and stored["gengap"]["done"]:
        module.load_state_dict(stored["state_dict"])
    elif epochs:
        placement = lightning_placement(run.device)
        placement["plugins"].append(AtomicCheckpointIO())
        trainer = pl.Trainer(
            max_epochs=epochs,
            **placement,
            callbacks=[*callbacks, saver],
            use_distributed_sampler=False,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            default_root_dir=run.folder,
        )
        with run.timed(stage), saver.progress:
            loader = batches or run.data.train_dataloader()
            trainer.fit(module, loader, ckpt_path=path if stored else None)
    module.to(run.device)
    return saver.epoch


class _EpochCheckpoint(Checkpoint):
    """Records and saves each epoch. As a `Checkpoint`, it runs after the other hooks."""

    def __init__(self, run: Run, stage: str, epochs: int, epoch: int) -> None:
        self.run, self.stage, self.epochs, self.epoch = run, stage, epochs, epoch
        self.done = False
        self.progress = EpochProgress(run.printer, stage, epoch, epochs)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        listen_for_signals()  # Lightning has put in its own handler, which would exit with 0.
        if trainer.global_step:
            position = {"epoch": trainer.current_epoch, "step": trainer.global_step}
            self.run.attempts[-1]["resumed"][self.stage] = position
            self.run.printer.say(f"{self.stage}: going on after epoch {trainer.current_epoch}")
            self.run.save()

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        torch.manual_seed(derive_seed(self.run.config.seed, self.stage, trainer.current_epoch))
        trainer.callback_metrics.clear()

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.epoch = trainer.current_epoch + 1
        self.done = self.epoch == self.epochs or trainer.should_stop
        metrics = {name: value.item() for name, value in trainer.callback_metrics.items()}
        self.run.log(self.stage, self.epoch, {"step": trainer.global_step, **metrics})
        self.progress.show(self.epoch, metrics, self.done)
        asked = torch.tensor(int(stop_after_epoch.is_set()), device=self.run.device)
        must_stop = bool(sum_over_ranks(asked))
        if self.done or must_stop or self.epoch % self.run.config.trainer.checkpoint_every == 0:
            self.run.save()  # First, so that the history never lags behind the checkpoint.
            trainer.save_checkpoint(
                checkpoint_path(self.run.folder, self.stage), weights_only=False
            )
        if must_stop:
            raise Interrupted(TIME_LIMIT)

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["gengap"] = {"format": CHECKPOINT_FORMAT, "epoch": self.epoch, "done": self.done}
