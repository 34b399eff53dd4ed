"""A program written against a release keeps working, with the same values."""

import inspect
import pkgutil

import pytest

from tests.promises.cases import cases
from tests.promises.compare import assert_kept
from tests.promises.naming import destination
from tests.promises.release_1 import config, program, runs
from tests.promises.release_1.stored import copy_run, released
from tests.promises.values import of_run, plain

SIGNATURES = released("signatures")


# A later version may warn of more than the release did.
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("part", released("program"))
def test_the_library_gives_the_same_values(part, tmp_path):
    assert_kept(plain(program.PARTS[part](tmp_path)), released("program")[part])


@pytest.mark.parametrize("name", SIGNATURES)
def test_arguments_keep_their_names_and_places(name):
    positional, keyword = SIGNATURES[name]["positional"], SIGNATURES[name]["keyword"]
    signature = inspect.signature(pkgutil.resolve_name(name))
    by_place = signature.bind_partial(*positional).arguments
    assert list(by_place) == positional
    by_name = signature.bind_partial(**dict.fromkeys(positional + keyword)).arguments
    assert set(positional) <= set(by_name)


@pytest.mark.parametrize("name", cases(released("new_runs"), lambda name: name == "finished"))
def test_a_command_gives_the_same_run(gengap, tmp_path, name):
    copy_run("finished", tmp_path).rename(tmp_path / "first")
    runs.write_images(tmp_path / "images")
    gengap(*runs.NEW[name])
    assert_kept(of_run(*gengap.runs()), released("new_runs")[name])


@pytest.mark.parametrize(
    "name", cases(released("folders"), lambda name: "=" not in name or "=mnist" in name)
)
def test_a_command_finds_the_same_folder(name):
    assert destination(*config.COMMANDS[name].split()) == released("folders")[name]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("gengap-data", "mnist fashion_mnist cifar10 --root --mirror"),
        ("gengap-dashboard", "entity --project --dry-run"),
        ("gengap-verify", "--data-root --fresh --export"),
    ],
)
def test_commands_keep_the_options_that_need_a_server_or_real_data(gengap, command, words):
    usage = gengap("--help", command=command)
    assert [word for word in words.split() if word not in usage] == []
