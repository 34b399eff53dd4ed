"""Optimizers, schedules, precision and Lightning's extras, against bare loops."""

import csv

import pytest
import torch
from torch.nn import functional as F
from torch.optim import lr_scheduler as schedulers

import gengap as library
from gengap.data import DataModule, load_data
from tests.commands import TINY, Commands, record
from tests.runs.watching import assert_same_result, history, start_until_checkpoint

PLAIN = (*TINY, "callbacks=none", "trainer.max_epochs=3")
STEPS = 29  # in an epoch of digits
SCHEDULERS = "torch.optim.lr_scheduler"


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    commands = Commands(tmp_path_factory.mktemp("start"))
    commands(*PLAIN, "trainer.max_epochs=0")
    return commands.runs()[0]


def sgd(weights):
    return torch.optim.SGD(weights, lr=0.01, momentum=0.9)


def warmed_up(optimizer, then):
    rise = schedulers.LinearLR(optimizer, 1 / STEPS, total_iters=STEPS - 1)
    return schedulers.SequentialLR(optimizer, [rise, then], [STEPS])


CASES = {
    "adamw, cosine": (
        "optimizer=adamw scheduler=cosine scheduler.warmup_epochs=1 scheduler.final_factor=0.1",
        lambda weights: torch.optim.AdamW(weights, 0.001, weight_decay=0.01),
        lambda o: warmed_up(o, schedulers.CosineAnnealingLR(o, 2 * STEPS, 1e-4)),
    ),
    "step, clipping, float64": (
        "scheduler=step scheduler.step_size=1 trainer.gradient_clip_val=0.1 trainer.precision=64",
        sgd,
        lambda o: schedulers.StepLR(o, STEPS, 0.1),
    ),
    "custom": (
        "optimizer=custom optimizer._target_=torch.optim.RMSprop +optimizer.lr=0.001 "
        f"scheduler=custom scheduler._target_={SCHEDULERS}.OneCycleLR +scheduler.max_lr=0.001 "
        "scheduler.interval=step",
        lambda weights: torch.optim.RMSprop(weights, 0.001),
        lambda o: schedulers.OneCycleLR(o, 0.001, total_steps=3 * STEPS),
    ),
    "mixed precision, clipping": (
        "trainer.precision=bf16-mixed trainer.gradient_clip_val=0.1",
        sgd,
        lambda o: schedulers.ConstantLR(o, 1),
    ),
}


@pytest.mark.filterwarnings("ignore:The epoch parameter in")
@pytest.mark.parametrize("case", CASES)
def test_training_equals_a_bare_loop(gengap, start, case):
    overrides, make_optimizer, make_scheduler = CASES[case]
    gengap(*PLAIN, *overrides.split())
    dtype = torch.float64 if "float64" in case else torch.float32
    model = library.load_run(start).model.to(dtype)
    optimizer = make_optimizer(model.parameters())
    scheduler = make_scheduler(optimizer)
    batches = DataModule(load_data("digits")).train_dataloader()
    for epoch in range(3):
        batches.set_epoch(epoch)
        for inputs, targets in batches:
            optimizer.zero_grad()
            with torch.autocast("cpu", enabled="mixed" in case):
                loss = F.cross_entropy(model(inputs.to(dtype)), targets)
            loss.backward()
            if "clipping" in case:
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            scheduler.step()
    trained = library.load_run(*gengap.runs()).model
    torch.testing.assert_close(trained.state_dict(), model.state_dict(), rtol=1e-4, atol=2e-5)


def test_loggers_get_the_curves_and_are_no_part_of_the_runs_name(gengap):
    board = "+trainer.loggers.board._target_=lightning.pytorch.loggers.TensorBoardLogger"
    gengap(*TINY, "logger=csv", board)
    (run,) = gengap.runs()
    logged = list(csv.DictReader(next(run.rglob("metrics.csv")).read_text().splitlines()))
    losses = [row["train_loss"] for row in logged if row["train_loss"]]
    assert losses == [row["train_loss"] for row in history(run)[1:]]
    assert float(logged[-1]["local_ed"]) == record(run)["metrics"]["local_ed"]
    assert b"test_error" in next(run.rglob("events.out.tfevents.*")).read_bytes()
    assert "skipped" in gengap(*TINY)


def test_a_callback_can_stop_the_run(gengap):
    stop = "{_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:train_loss,min_delta:9}"
    gengap(*PLAIN, "trainer.max_epochs=50", f"trainer.callbacks=[{stop}]")
    assert record(*gengap.runs())["metrics"]["epochs"] == 4  # The first, and a patience of 3.


RESIDUAL = ("data=digits", "model=resnet", "model.width=2", "model.dropout=0.2", "callbacks=none")
AVERAGING = "+trainer.callbacks.average._target_=pytorch_lightning.callbacks"


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "scheduler=cosine scheduler.warmup_epochs=2 optimizer=adamw data.augment=crop",
        f"scheduler=custom scheduler._target_={SCHEDULERS}.ReduceLROnPlateau "
        "+scheduler.patience=0 +scheduler.threshold=0.5 +scheduler.factor=0.8 "
        f"{AVERAGING}.EMAWeightAveraging trainer.precision=bf16 trainer.gradient_clip_val=1",
        f"scheduler=custom scheduler._target_={SCHEDULERS}.ExponentialLR +scheduler.gamma=0.8 "
        "optimizer=custom optimizer._target_=torch.optim.RMSprop trainer.precision=64",
        f"{AVERAGING}.StochasticWeightAveraging +trainer.callbacks.average.swa_lrs=0.01 "
        "+trainer.callbacks.average.swa_epoch_start=1",
    ],
    ids=["cosine, augmentation", "plateau, averaging", "by epoch", "swa"],
)
def test_a_killed_run_with_dropout_ends_with_the_weights_of_an_undisturbed_one(gengap, overrides):
    settings = (*RESIDUAL, "trainer.max_epochs=6", "plots=false", *overrides.split())
    gengap(*settings, "output_dir=undisturbed")
    command, run = start_until_checkpoint(gengap, *settings)
    command.signal_group()
    command.wait()
    assert "going on after epoch" in gengap(*settings)
    (reference,) = gengap.runs("undisturbed")
    assert_same_result(run, reference)
    assert (run / "weights.safetensors").read_bytes() == (
        reference / "weights.safetensors"
    ).read_bytes()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("scheduler=cosine scheduler.warmup_epochs=3", "Shorten the warm-up"),
        ("optimizer=custom optimizer._target_=builtins.len", "returns a int"),
        ("+trainer.callbacks.a._target_=builtins.dict", "returns a Lightning Callback"),
        (
            "trainer.callbacks=[{_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:val_loss}]",
            "no validation set",
        ),
        ("trainer.precision=8", "trainer.precision is 8"),
    ],
)
def test_bad_options_stop_before_training(gengap, overrides, message):
    output = gengap.fails(*PLAIN, *overrides.split())
    assert message in output
    assert "epoch 1" not in output
