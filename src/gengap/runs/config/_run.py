"""All the settings of a run, and the name of its folder."""

import functools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from gengap import _limits as limits
from gengap._errors import GengapError
from gengap.runs import store
from gengap.runs.config._bounds import BoundConfig, HoldoutConfig
from gengap.runs.config._callbacks import CallbackConfig
from gengap.runs.config._data import DataConfig
from gengap.runs.config._model import MLPConfig, ModelConfig
from gengap.runs.config._optimization import OptimizerConfig, SchedulerConfig
from gengap.runs.config._pacbayes import PacBayesConfig
from gengap.runs.config._roles import Role, roles_in
from gengap.runs.config._schema import Section, parse
from gengap.runs.config._task import PlainTaskConfig, RegressionConfig, TaskConfig
from gengap.runs.config._trainer import TrainerConfig
from gengap.runs.store import (
    OWN_DATA,
    USED_IN_MEASURING,
    Inputs,
    Record,
    find_folder,
    flatten,
)

_Stage = Literal["train", "holdout", "subspace", "certify"]
_LANGUAGE_MODELS = ("transformer", "causal_lm")
# For each setting, today's default and that of the releases before 0.3.
_CHANGED_DEFAULTS = {("callbacks", "fisher"): ("auto", "exact"), ("model", "bias"): (None, False)}
_OUTPUT = Role.NOT_IN_NAME | Role.AFTER_TRAINING | Role.PER_MEMBER


class WandbConfig(Section):
    """Where `logger=wandb` mirrors a run."""

    project: str
    entity: str | None
    group: str
    mode: Literal["offline", "online", "disabled"]


class RunConfig(Section):
    """The settings of one run. conf/config.yaml explains each key, and `Role` the marks."""

    name: Annotated[str, Field(pattern=r"^\w[\w.-]{0,99}$"), Role.PER_MEMBER]
    seed: Annotated[int, Field(ge=0, le=limits.SEED.most), Role.PER_MEMBER]
    output_dir: Annotated[Path, _OUTPUT]
    plots: Annotated[bool, _OUTPUT] = True
    fresh: Annotated[bool, _OUTPUT]
    objective: Annotated[str | None, Field(exclude=True), _OUTPUT] = None
    stages: Annotated[tuple[_Stage, ...], Field(min_length=1), Role.STACKABLE]
    weights: Annotated[Path | None, Role.PER_MEMBER] = None
    task: Annotated[TaskConfig, Role.STACKABLE] = PlainTaskConfig(name="classification")
    data: Annotated[DataConfig, Role.STACKABLE]
    model: Annotated[ModelConfig, Role.STACKABLE]
    optimizer: Annotated[OptimizerConfig, Role.STACKABLE]
    scheduler: SchedulerConfig | None = None
    trainer: TrainerConfig
    callbacks: Annotated[CallbackConfig | None, Role.AFTER_TRAINING | Role.STACKABLE]
    pacbayes: Annotated[PacBayesConfig | None, Role.STACKABLE] = None
    bound: Annotated[BoundConfig, Role.STACKABLE] = BoundConfig()
    holdout: Annotated[HoldoutConfig, Role.STACKABLE] = HoldoutConfig()
    logger: Annotated[WandbConfig | None, Role.NOT_IN_NAME | Role.PER_MEMBER]

    @field_validator("task")
    @classmethod
    def _knows_the_networks_units(cls, task: TaskConfig, info: ValidationInfo) -> TaskConfig:
        if not isinstance(task, RegressionConfig) or task.scale is not None:
            return task
        if info.data.get("weights"):
            raise ValueError(
                "Say what the network in `weights` predicts: task.scale=false for the targets in "
                "their own units, or task.scale=true for targets scaled to mean 0 and variance 1, "
                "as gengap's own runs do."
            )
        return task.model_copy(update={"scale": True})

    @field_validator("data")
    @classmethod
    def _suited_to_task_and_stages(cls, data: DataConfig, info: ValidationInfo) -> DataConfig:
        if task := info.data.get("task"):
            data = data.model_copy(
                update={"target_kind": store.task_type(task.model_dump()).target_kind}
            )
        return data.for_stages(info.data.get("stages", ("train",)))

    @field_validator("model")
    @classmethod
    def _with_biases_where_needed(cls, model: ModelConfig, info: ValidationInfo) -> ModelConfig:
        """Without biases, an MLP sees only the direction in which a row lies from the mean."""
        data = info.data.get("data")
        if not (data and isinstance(model, MLPConfig) and model.bias is None):
            return model
        return model.model_copy(update={"bias": data.name == "csv" or data.target_kind != "class"})

    @field_validator("output_dir", "weights")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @model_validator(mode="after")
    def _every_setting_has_its_stage(self) -> Self:
        if (self.pacbayes is None) != (set(self.stages) <= {"train", "holdout"}):
            raise ValueError(
                "The pacbayes settings go with the stages certify and subspace. Set both, as in "
                "pacbayes=default 'stages=[certify]', or neither."
            )
        unused = {
            "callbacks=none": self.callbacks,
            "trainer.stop_loss=null": self.trainer.stop_loss,
            "optimizer.weight_decay=0": getattr(self.optimizer, "weight_decay", 0),
            "optimizer.momentum=0.9": getattr(self.optimizer, "momentum", 0.9) != 0.9,
            "scheduler=none": self.scheduler,
            "weights=null": self.weights,
            "trainer.precision=32": self.trainer.precision != "32-true",
            "trainer.gradient_clip_val=null": self.trainer.gradient_clip_val,
            "trainer.callbacks=null": self.trainer.callbacks,
        }
        if "train" not in self.stages and (remedies := [k for k, v in unused.items() if v]):
            raise ValueError(
                f"Some settings apply to the stage train alone. Set {' '.join(remedies)}."
            )
        return self

    @model_validator(mode="after")
    def _the_certificate_suits_the_task(self) -> Self:
        is_holdout, task = "holdout" in self.stages, self.task.name
        if is_holdout and set(self.stages) != {"train", "holdout"}:
            raise ValueError(
                "The stage holdout certifies what train leaves, and a run has one certificate. Set "
                "'stages=[train,holdout]'. For a network from elsewhere, add weights=FILE "
                "trainer.max_epochs=0."
            )
        is_certified = is_holdout or self.pacbayes is not None
        applies = {
            "holdout.delta": is_holdout,
            "holdout.per_class": is_holdout and self.data.target_kind == "class",
            "bound.loss": is_certified and task == "regression",
            "bound.cap": is_certified and task == "regression",
            "bound.smoothing": is_certified and self.data.target_kind == "text",
        }
        given = flatten(self.model_dump(include={"bound", "holdout"}, exclude_defaults=True))
        if unused := [key for key in applies if key in given and not applies[key]]:
            raise ValueError(
                f"{unused[0]} has no effect with task={task} and these stages. Leave it out, or "
                "choose the task and the stage that it is for, as in 'stages=[train,holdout]'."
            )
        return self

    @model_validator(mode="after")
    def _the_model_can_read_the_data(self) -> Self:
        is_language = self.data.target_kind == "text"
        if is_language and self.data.name != "text":
            raise ValueError("task=language reads texts. Set data=text data.root=FILE.")
        if self.model.name != "custom" and is_language != (self.model.name in _LANGUAGE_MODELS):
            raise ValueError(
                f"model={self.model.name} does not suit task={self.task.name}. The models "
                f"{' and '.join(_LANGUAGE_MODELS)} go with task=language, and the others do not."
            )
        if self.data.name == "text" and self.model.name not in (
            "custom",
            "pretrained",
            *_LANGUAGE_MODELS,
        ):
            raise ValueError(
                f"data=text gives bytes, which model={self.model.name} cannot read. Choose "
                "model=pretrained with a text backbone, model=custom, or task=language."
            )
        return self

    @model_validator(mode="after")
    def _the_warmup_ends(self) -> Self:
        warmup, epochs = getattr(self.scheduler, "warmup_epochs", 0), self.trainer.max_epochs
        if 0 < epochs <= warmup:
            raise ValueError(
                f"scheduler.warmup_epochs is {warmup:g}, which leaves none of trainer.max_epochs="
                f"{epochs} for the schedule. Shorten the warm-up."
            )
        return self

    @functools.cached_property
    def inputs(self) -> Inputs:
        """The user's code and files that these settings name."""
        return Inputs.of(self.model_dump(mode="json"))

    def rest_on_inputs_of(self, source: Path) -> None:
        """Mark this as measuring the run in `source` again, so that it shares that run's inputs."""
        used = Inputs.of(self.model_dump(mode="json", include=set(USED_IN_MEASURING)))
        stored = Record.read(source).provenance.get("inputs", {})
        self.__dict__["inputs"] = replace(used, digests=stored)

    @functools.cached_property
    def run_dir(self) -> Path:
        """The run's folder. Everything that affects the result has a say in which one it is."""
        decisive = decisive_settings(self.model_dump(mode="json", exclude_defaults=True))
        return find_folder(self.output_dir, f"{self.name}-seed{self.seed}", decisive, self.inputs)


def parse_run(config: Mapping[Any, Any]) -> RunConfig:
    """Validate the settings of one job.

    Release 0.3 changed two defaults. Where an earlier release has stored the run with its own, the
    job takes those, so that repeating a command still skips or resumes that run.

    Raises:
        GengapError: With a sentence on each wrong setting.
    """
    run, earlier = parse(RunConfig, config), dict(config)
    for (group, key), (default, earlier_default) in _CHANGED_DEFAULTS.items():
        if (earlier.get(group) or {}).get(key, earlier_default) == default:
            earlier[group] = earlier[group] | {key: earlier_default}
    if earlier == config or run.fresh:
        return run
    with suppress(GengapError, LookupError):
        stored = parse(RunConfig, earlier)
        release = Record.read(stored.run_dir).provenance["attempts"][0]["versions"]["gengap"]
        if release.startswith(("0.1.", "0.2.")):
            return stored
    return run


def roles_of(key: str) -> Role:
    """The roles of the setting with this dotted key, such as `trainer.threads`."""
    return roles_in(RunConfig, key)


def decisive_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the settings that make a run the run it is.

    Args:
        config: A run's nested settings, as its record holds them.

    Returns:
        The values by dotted key, without those that only say where and how the run is kept.
    """
    flat = flatten(config)
    # A standard data set may move, to each node's own disk say. Its fingerprint is checked instead.
    if flat.get("data.name") not in OWN_DATA:
        flat.pop("data.root", None)
    return {key: value for key, value in flat.items() if Role.NOT_IN_NAME not in roles_of(key)}
