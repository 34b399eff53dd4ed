import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from gengap import GengapError
from gengap.data import DataModule, describe, load_table, load_text
from tests.commands import TINY, record


def table(count=60, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "size": random.normal(3, 2, count).round(2),
            "price": random.normal(5000, 900, count).round(1),
            "town": random.choice(["Zürich", "Paris, Texas", "None"], count),
            "kind": np.resize(["cat", "dog", "émeu"], count),
        }
    )


TABLE = table()
CLEAN = TABLE.to_csv(index=False)
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


@pytest.fixture
def read(tmp_path):
    def read(content, target="kind", **options):
        (tmp_path / "a.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_table(tmp_path / "a.csv", target, **options)

    return read


def test_the_encoding_is_that_of_scikit_learn(tmp_path):
    other = table(9, seed=1)
    TABLE.to_csv(tmp_path / "train.csv", index=False)
    other.iloc[:, ::-1].to_csv(tmp_path / "test.csv", index=False, sep=";", decimal=",")
    encoder = make_column_transformer(
        (StandardScaler(), ["size", "price"]), (OneHotEncoder(), ["town"])
    ).fit(TABLE)
    data = load_table(tmp_path, "kind")
    assert np.allclose(data.train.inputs, encoder.transform(TABLE), atol=1e-6)
    assert np.allclose(data.test.inputs, encoder.transform(other), atol=1e-6)
    assert (data.classes, data.test.targets.tolist()) == (("cat", "dog", "émeu"), [0, 1, 2] * 3)
    assert "Categories: town (3)" in describe(DataModule(data).description)
    with pytest.warns(UserWarning, match=r"test\.csv is not used"):
        load_table(tmp_path / "train.csv", "kind")


VARIANTS = {
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + HEADER + ",,,\n" + "\n".join(ROWS) + "  \n",
    "titles": "Pets, by kind\nkind,,,\nExported,2024-01-05\n\n" + CLEAN,
    "row numbers": TABLE.to_csv(),
    "trailing commas": HEADER + "".join(row.replace("\n", ",\n") for row in ROWS),
    "spaces": TABLE.to_csv(index=False, sep=";").replace(";", " ; "),
    "thousands": TABLE.assign(price=TABLE.price.map("{:,}".format)).to_csv(index=False),
    "joined files": "".join([HEADER, *ROWS[:9], HEADER, *ROWS[9:]]),
    "upper case": HEADER.upper() + "".join(ROWS),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it(read, name):
    assert read(VARIANTS[name]).fingerprint == read(CLEAN).fingerprint


def test_labels_by_place_and_as_numbers(read):
    clean = read(CLEAN).fingerprint
    assert read("Pets\n" + CLEAN, -1).fingerprint == clean
    assert read("".join(ROWS), 3, header=False).fingerprint == clean
    numbered = read(TABLE.assign(kind=["2", "10.0", "11"] * 20).to_csv(index=False))
    assert (numbered.classes, numbered.fingerprint) == (("2", "10", "11"), clean)


def with_cell(column, value):
    changed = TABLE.astype(object)
    changed.loc[5, column] = value
    return "Title\n" + changed.to_csv(index=False)


THOUSANDS = "x;kind\n" + "1.234;a\n5.678;b\n" * 5


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (with_cell("size", ""), {}, "row 8, column 'size': '' is a missing value"),
        (with_cell("town", "N/A"), {}, "row 8, column 'town': 'N/A' is a missing value"),
        (with_cell("kind", "?"), {}, "row 8, column 'kind'.*missing"),
        (with_cell("size", "3 kg"), {}, "row 8, column 'size': '3 kg' is not a plain"),
        (with_cell("size", "1e999"), {}, "row 8, column 'size'"),
        (with_cell("size", "1,5"), {}, "row 8, column 'size'.*decimal mark"),
        (TABLE.assign(town=["5%", "6%"] * 30).to_csv(), {}, "'5%' is not a plain"),
        (TABLE.assign(town=[f"n{i}" for i in range(60)]).to_csv(), {}, r"data\.ignore=\[town\]"),
        (CLEAN + "180,3e5,None,Total\n", {}, "row 62.*totals"),
        (CLEAN + "1,5,2,None,cat\n", {}, "row 62: cell 5"),
        (CLEAN + '1,"5', {}, "quotation mark"),
        (CLEAN.replace("price", "size"), {}, "several columns are named size"),
        (CLEAN.encode("latin-1"), {}, "UTF-8"),
        (CLEAN, {"target": "kinds"}, "Did you mean 'kind'"),
        (CLEAN, {"target": "size"}, "no whole number"),
        (load_diabetes(as_frame=True).frame.to_csv(), {"target": "target"}, "like a quantity"),
        ("".join(ROWS), {"target": -1}, r"data\.header=false"),
        (THOUSANDS, {}, r"row 2, column 'x': '1.234'.*data\.decimal"),
        ('x,kind\n"1,5",a\n1.234,b\n5.678,a\n', {}, "'1,5' is not a plain"),
        (HEADER, {}, "no table"),
        (",,\n", {}, "no table"),
        ("", {}, "empty"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_what_is_unclear_is_named(read, content, options, message):
    with pytest.raises(GengapError, match=message):
        read(content, **options)


def test_settings_settle_what_is_unclear(read):
    assert read(THOUSANDS, decimal="comma", scale=False).train.inputs.max() == 5678
    assert read(with_cell("town", ""), categories=["town"], ignore=[0]).train.input_shape == (5,)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (TABLE.assign(id=range(60)), "number the rows"),
        (TABLE.assign(kind=["cat", "Cat", "dog"] * 20), "Cat, cat differ only in case"),
    ],
)
def test_what_is_doubtful_is_warned_of(read, changed, message):
    with pytest.warns(UserWarning, match=message):
        read(changed.to_csv(index=False))


def test_no_example_shapes_a_reserved_encoding(read):
    """Changing one row changes at most its own example, unless the row is no example."""
    whole, reserved = table(100), 0
    before = read(whole.to_csv(), reserve=True)
    for row in range(0, 100, 3):
        changed = whole.copy()
        changed.loc[row, ["size", "town"]] = 1e6, "Oslo"
        after = read(changed.to_csv(), reserve=True)
        if after.train.inputs[:, 0].ne(before.train.inputs[:, 0]).sum() > 1:
            reserved += 1
            assert after.train.inputs[:, 0].abs().max() < 1  # The outlier is not among them.
        else:
            assert (after.train.inputs != before.train.inputs).any(dim=1).sum() <= 1
    assert (len(before.train), len(before.test), before.fitted_on_train) == (72, 20, False)
    assert 0 < reserved <= 8


def test_text_becomes_padded_bytes(tmp_path):
    texts = ["NA", 'say "hi",\nthen go', "ééééééééééé"]
    for name in ("train", "test"):
        frame = pd.DataFrame({"text": texts, "intent": list("bab"), "domain": ""})
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    with pytest.warns(UserWarning, match="2 texts are cut.*text_bytes=22"):
        data = DataModule(load_text(tmp_path, "intent", "text", text_bytes=21))
    assert (data.train.inputs.dtype, data.input_shape) == (torch.uint8, (21,))
    ((inputs, targets),) = data.test_dataloader()
    assert [bytes(row.tolist()).rstrip(b"\0").decode() for row in inputs] == [*texts[:2], "é" * 10]
    assert targets.tolist() == [1, 0, 1]


def test_the_command_learns_breast_cancer(gengap, tmp_path):
    load_breast_cancer(as_frame=True).frame.to_csv(tmp_path / "a.csv", index=False)
    data = ("data=csv", "data.root=a.csv", "data.target=target")
    gengap(*TINY[1:], *data, "trainer.max_epochs=15", "callbacks=none")
    assert record(*gengap.runs())["metrics"]["test_error"] < 0.15


@pytest.mark.slow
def test_a_certificate_leaves_out_the_rows_that_fit_the_encoding(gengap, tmp_path):
    load_breast_cancer(as_frame=True).frame.to_csv(tmp_path / "a.csv", index=False)
    data = ("data=csv", "data.root=a.csv", "data.target=target")
    certify = ("pacbayes=default", "stages=[certify]", "pacbayes.posterior.epochs=1")
    gengap(*TINY[1:], *data, *certify, "callbacks=none", "pacbayes.draws=2000")
    assert record(*gengap.runs())["certificate"]["n"] == 455 - 46
    gengap(*gengap.runs(), command="gengap-verify")
