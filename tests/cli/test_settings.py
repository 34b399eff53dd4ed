"""The command's words and the user's presets."""

import re
from importlib import metadata

import pytest
from hydra import initialize_config_module
from hydra.core.global_hydra import GlobalHydra

from gengap import GengapError
from gengap.cli.settings import Composer, resolved
from gengap.runs.config import RunConfig, parse
from tests.commands import OWN_NETWORK, OWN_RUN, TINY, record

PRESET = "name: mine\nmodel:\n  width: 7\ntrainer:\n  max_epochs: 0\n"


@pytest.fixture(scope="module")
def composer():
    with initialize_config_module("gengap.conf", version_base="1.3"):
        loader = GlobalHydra.instance().config_loader()
    return Composer(loader, "config"), loader


def settings_of(composer, *overrides):
    return resolved(composer.settings(composer.compose(overrides), overrides))


def write_preset(folder, content):
    (folder / "experiment").mkdir(parents=True)
    (folder / "experiment/mine.yaml").write_bytes(content.encode())


def test_the_version_is_gengaps(gengap):
    assert gengap("--version") == f"gengap {metadata.version('gengap')}\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.widht=3", "Did you mean model.width?"),
        ("lr=0.1", "Did you mean optimizer.lr?"),
        ("-m seed=0,1 trainer.max_epoch=1,2", "Did you mean trainer.max_epochs?"),
        ("modle=lenet", "Did you mean model?"),
        ("model=lenett", "Did you mean model=lenet?"),
        ("experiment=cpu/mnist_sise", "Did you mean experiment=cpu/mnist_size?"),
        ("hydra/launcher=slrum", "Did you mean hydra/launcher=slurm?"),
        ("hydra/launcher=slurm hydra.launcher.partiton=a", "mean hydra.launcher.partition?"),
        ("optimizer=adam optimizer.momentum=0.5", "It belongs to optimizer=sgd"),
        ("pacbayes.k=10", "Add pacbayes=default"),
        ("model=custom model.dropout=0.1", "A new argument is written +model.dropout=VALUE"),
        ("model=lenet experiment=cpu/mnist_size", "sweeps over model.width, which model=lenet"),
        ("seed", "Write key=value"),
    ],
)
def test_a_mistake_gets_its_remedy(gengap, words, message):
    output = gengap.fails(*words.split(), "data=digits")
    assert message in output
    assert ("+" in output) == ("+" in message)


@pytest.mark.parametrize("start", ["", "---\n# @package _global_\n", "\ufeff# Été\r\n"])
def test_a_preset_in_the_working_folder_is_found(gengap, tmp_path, start):
    write_preset(tmp_path / "conf", start + PRESET)
    assert re.search(r"(?m)^  width: 7$", gengap("experiment=mine", "--cfg=job"))


@pytest.mark.slow
def test_a_preset_under_config_dir_runs_into_a_folder_of_any_name(gengap, tmp_path):
    write_preset(tmp_path / "own", "---\n# @package _global_\n" + PRESET)
    words = ("experiment=mine", "callbacks=none", "output_dir=été,a=b (2)")
    gengap("--config-dir", "own", "-m", *words)
    for folder in ("été", "a=b (2)"):
        assert record(*gengap.runs(folder))["config"]["model"]["width"] == 7


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model:\n\twidth: 7", "line 2"),
        ("seed: 1\nseed: 2", "duplicate key"),
        ("a=1", "key: value"),
    ],
)
def test_a_broken_preset_is_named(gengap, tmp_path, content, message):
    write_preset(tmp_path / "conf", content)
    output = gengap.fails("experiment=mine")
    assert ("mine.yaml" in output, message in output) == (True, True), output


def test_a_sweep_that_cannot_write_says_where(gengap):
    assert "another output_dir" in gengap.fails("-m", *TINY, "output_dir=/dev/null/runs")


def test_only_the_demos_own_network_gets_the_demos_settings(gengap, tmp_path):
    (tmp_path / "mynet.py").write_text(OWN_NETWORK)
    gengap(*OWN_RUN)
    config = record(*gengap.runs())["config"]
    assert (config["stages"], "width" in config["model"]) == (["train"], False)
    assert "name: demo" in gengap("model=mlp", "optimizer=adam", "--cfg=job")
    assert "  width: 60" in gengap("model.width=60", "--cfg=job")


@pytest.mark.slow
def test_a_presets_value_goes_only_to_an_option_that_has_it(composer):
    composer, _ = composer
    assert settings_of(composer, "experiment=mnist_mlp", "callbacks=none")["callbacks"] is None
    lenet = settings_of(composer, "experiment=cifar10_mlp", "model=lenet", "optimizer=adam")
    assert (lenet["model"], lenet["optimizer"]["lr"]) == ({"name": "lenet"}, 0.001)
    assert any("model.width of experiment=cifar10_mlp" in line for line in composer.remarks)
    own = ("experiment=cifar10_mlp", "model=custom", "model._target_=a.b")
    assert "width" not in settings_of(composer, *own)["model"]
    assert settings_of(composer, *own, "++model.width=3")["model"]["width"] == 3
    with pytest.raises(GengapError, match=r"callbacks=none has no setting callbacks\.backend"):
        settings_of(composer, "experiment=mnist_mlp", "callbacks=none", "callbacks.backend=native")


@pytest.mark.slow
def test_every_option_combines_with_every_preset_or_is_refused_with_a_remedy(composer, monkeypatch):
    composer, loader = composer
    monkeypatch.setenv("GENGAP_COMMAND", "0")
    monkeypatch.delenv("GENGAP_DATA", raising=False)
    presets = loader.get_group_options("experiment")
    presets += [f"cpu/{name}" for name in loader.get_group_options("experiment/cpu")]
    groups = set(loader.list_groups("")) - {"experiment", "hydra"}
    # Composing is slow, so a preset stands for all that change the same keys of a group, or fewer.
    plain, uses = settings_of(composer), {}
    for preset in presets:
        config = composer.compose([f"experiment={preset}"])
        for group in groups:
            usual = plain.get(group) or {}
            changed = {k for k, v in (config.get(group) or {}).items() if usual.get(k, ...) != v}
            own = config.hydra.runtime.choices[group]
            uses[(group, own, tuple(config.stages)), frozenset(changed)] = preset
    refusals, combined = [], 0
    for (use, changed), preset in uses.items():
        if any(other == use and changed < more for other, more in uses):
            continue
        group = use[0]
        for option in loader.get_group_options(group):
            try:
                parse(RunConfig, settings_of(composer, f"experiment={preset}", f"{group}={option}"))
                combined += 1
            except GengapError as error:
                refusals.append(f"{preset} with {group} {option}: {error}")
    assert combined > len(refusals)
    assert not [r for r in refusals if re.search(r"no setting|Add \+|\n", r)]
    assert not [r for r in refusals if not re.search(r"\w=\S|It must be", r)]
