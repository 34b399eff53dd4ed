"""What a reader does not understand or use, it names, and the test set decides nothing."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_diabetes

from gengap import GengapError
from gengap.data import load_data
from tests.data.files import idx_files, pixels, write_idx

RED = Image.new("RGB", (8, 8), "red")
X, Y = pixels(100, 64).astype(int), np.arange(100) % 3
TRAIN = {"x_train": X[:70], "y_train": Y[:70]}


def tree(root, folders, image=RED, suffix="png", **options):
    for folder in folders:
        (root / folder).mkdir(parents=True)
        for number in range(5):
            image.save(root / folder / f"{number}.{suffix}", **options)
    return root


def splits(*names):
    return [f"{split}/{label}" for split in names for label in ("cat", "dog", "eel")]


def sizes(data):
    return len(data.classes), len(data.train), len(data.test)


@pytest.mark.parametrize(
    "names", [("seg_train", "seg_test"), ("train", "eval"), ("TrainingSet", "val2017")]
)
def test_splits_under_other_names(tmp_path, names):
    data = load_data("folder", tree(tmp_path, splits(*names)))
    assert (sizes(data), data.test_origin) == ((3, 15, 15), f"{names[1]}/")


def test_a_third_split_is_named(tmp_path):
    data = load_data("folder", tree(tmp_path, splits("train", "val", "test")))
    assert (data.test_origin, data.notes) == ("test/", ("Not used: val/.",))


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["train", "test"], "have no class folders"),
        (splits("train", "prüfung"), "prüfung has the classes of train"),
        (splits("pets"), r"data\.root=.*pets"),
        (splits("train_a", "train_b", "test"), "could be the training set"),
    ],
)
def test_unclear_layouts(tmp_path, folders, message):
    with pytest.raises(GengapError, match=message):
        load_data("folder", tree(tmp_path, folders))


def test_classes_that_look_like_splits(tmp_path):
    with pytest.warns(UserWarning, match="taken to be a, b, although each has the folders cat"):
        load_data("folder", tree(tmp_path, splits("a", "b")))


def test_a_stray_image(tmp_path):
    RED.save(tree(tmp_path, splits("train", "test")) / "train/preview.png")
    with pytest.warns(UserWarning, match=r"preview\.png"):
        assert sizes(load_data("folder", tmp_path)) == (3, 15, 15)


def test_links(tmp_path):
    root = tree(tmp_path, ["pets/cat", "pets/dog", "more"]) / "pets"
    (root / "cat/more").symlink_to(tmp_path / "more")
    assert sizes(load_data("folder", root)) == (2, 12, 3)
    for target, message in [("nowhere", "eel is a link to nowhere"), (".", "folder that holds it")]:
        (root / "eel").symlink_to(target)
        with pytest.raises(GengapError, match=message):
            load_data("folder", root)
        (root / "eel").unlink()


@pytest.mark.parametrize("stream", [False, True])
def test_what_an_image_would_lose(tmp_path, stream):
    def read(name, image, **options):
        return load_data("folder", tree(tmp_path / name, "ab", image, **options), stream=stream)

    alpha = np.eye(8, dtype="u1") * 255
    with pytest.raises(GengapError, match="alpha channel alone"):
        read("ink", Image.fromarray(np.dstack([np.zeros((8, 8, 3), "u1"), alpha])))
    with pytest.warns(UserWarning, match="10 image.* transparent"):
        read("cut out", Image.fromarray(np.dstack([pixels(8, 8, 3), alpha])))
    with pytest.raises(GengapError, match="several frames"):
        read("pages", RED, suffix="tif", save_all=True, append_images=[RED])


def test_test_images_do_not_decide_the_channels(tmp_path):
    tree(tree(tmp_path, splits("train"), RED.convert("L")), splits("test"))
    with pytest.warns(UserWarning, match="in colour"):
        data = load_data("folder", tmp_path)
    assert data.train.input_shape == (1, 8, 8)
    assert torch.equal(data.test.inputs, data.train.inputs)


def test_test_labels_do_not_decide_the_classes(tmp_path):
    files = idx_files()
    files["t10k-labels-idx1-ubyte"][0] = 7
    with pytest.raises(GengapError, match=r"lack: \[7\]"):
        load_data("idx", write_idx(tmp_path, files))


@pytest.fixture
def npz(tmp_path):
    def read(**arrays):
        np.savez(tmp_path / "a.npz", **arrays)
        return load_data("npz", tmp_path / "a.npz")

    return read


def test_test_arrays_do_not_decide_the_scale(npz):
    images = X.reshape(-1, 8, 8).astype(float)
    data = npz(x_train=images, y_train=Y, x_test=images * 0.999, y_test=Y)
    assert np.allclose(data.train.inputs[:, 0], images / 255)
    assert np.allclose(data.test.inputs, data.train.inputs * 0.999)


def test_arrays_under_other_names_and_types(npz):
    assert sizes(npz(**TRAIN, x_validation=X[70:], y_validation=Y[70:])) == (3, 70, 30)
    named = npz(x=X, y=Y, class_names=np.array(list("abc"), object))
    assert named.notes == ("Not used: class_names.",)
    assert npz(x=(X.reshape(-1, 8, 8) * 257).astype(">u2"), y=Y).train.inputs.max() == 1
    with pytest.warns(UserWarning, match="both y and labels"):
        npz(x=X, y=Y, labels=Y > 0)


def test_an_outlier_is_no_other_scale(npz):
    test = X[70:].copy()
    test[0, 0] = 10**7
    assert npz(**TRAIN, x_test=test, y_test=Y[70:]).test.inputs.max() == 10**7


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (TRAIN | {"x_other": X[70:], "y_other": Y[70:]}, "x_other .* second set"),
        (TRAIN | {"x_train": X[:70] / 255, "x_test": X[70:], "y_test": Y[70:]}, "same type and"),
        ({"X": X, "y": Y, "Y": Y > 0}, "both y and Y"),
        ({"x": X, "y": np.array([b"\xe4", b"a", b"b"])[Y]}, "not UTF-8"),
        ({"x": load_diabetes().data, "y": load_diabetes().target}, "214 values.*quantity"),
        ({"x": X * 1e40, "y": Y}, "too large for float32"),
    ],
)
def test_unclear_arrays(npz, arrays, message):
    with pytest.raises(GengapError, match=message):
        npz(**arrays)
