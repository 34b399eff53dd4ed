"""The manual's examples run as they are printed."""

import re

import pytest
import torch


@pytest.fixture
def snippets(pytestconfig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(page):
        text = (pytestconfig.rootpath / "docs" / page).read_text(encoding="utf-8")
        return re.findall(r"```python\n(.*?)```", text, re.DOTALL)

    return read


@pytest.mark.parametrize("word", ["resnet18", "LlamaConfig"])
def test_a_whole_model_is_measured(word, snippets):
    (snippet,) = (code for code in snippets("fisher.md") if word in code)
    exec(snippet, names := {})
    result, size = names["result"], sum(p.numel() for p in names["model"].parameters())
    assert result.spectrum.num_parameters == size
    assert 1 < result.value < size


def test_the_registered_rule_gives_what_the_page_says(snippets, capsys):
    (snippet,) = (code for code in snippets("extending.md") if "register_rule" in code)
    exec(snippet, {"loader": (torch.randn(20, 64), torch.arange(20) % 10)})
    assert capsys.readouterr().out == "{'weight': 'kfac'}\n"


def test_the_effective_dimension_page_says_what_its_code_gives(snippets):
    exec("".join(snippets("effective-dimension.md")), names := {})
    assert list(names["shares"]) == ["0", "2"]
    assert names["spectrum"].effective_dimension() == names["result"].value
    assert f"{names['bound'].log_rhs}".startswith("34055.3")
