import numpy as np
import pytest
from PIL import Image

from gengap import GengapError
from gengap.data import load_data
from tests.data.files import pixels

IMAGES, LABELS = pixels(12, 6, 5, 3), np.arange(12) % 3


def from_npz(tmp_path, **arrays):
    np.savez(tmp_path / "own.npz", **arrays)
    return load_data("npz", tmp_path / "own.npz")


@pytest.mark.parametrize(
    "inputs",
    [
        IMAGES,
        IMAGES.transpose(0, 3, 1, 2),
        np.asfortranarray(IMAGES),
        IMAGES / 255,
        IMAGES.astype(">f4"),
        IMAGES.astype(np.int64),
        IMAGES.astype(np.uint16) * 257,
    ],
)
def test_images_in_any_type_and_layout(tmp_path, inputs):
    data = from_npz(tmp_path, X_train=inputs, y_train=LABELS, X_test=inputs[:3], y_test=LABELS[:3])
    assert np.allclose(data.train.inputs, IMAGES.transpose(0, 3, 1, 2) / 255)
    assert np.allclose(data.test.inputs, data.train.inputs[:3])


@pytest.mark.parametrize(
    "labels",
    [
        LABELS + 1,
        LABELS * 10 - 10,
        LABELS[:, None] + 1.0,
        np.eye(3)[LABELS],
        np.array(["ant", "bee", "émeu"])[LABELS],
        np.array([b"ant", b"bee", "émeu".encode()])[LABELS],
    ],
)
def test_labels_in_any_form(tmp_path, labels):
    data = from_npz(
        tmp_path, train_images=IMAGES, train_labels=labels, test_x=IMAGES[2:3], test_y=labels[2:3]
    )
    assert (data.train.targets.tolist(), data.test.targets.tolist()) == (LABELS.tolist(), [2])


def test_a_fifth_is_held_out_and_features_stay_as_they_are(tmp_path):
    data = from_npz(tmp_path, x=np.arange(50.0)[:, None], y=np.arange(50) % 2)
    train, test = (split.inputs[:, 0].tolist() for split in (data.train, data.test))
    assert (len(test), sorted(train + test)) == (10, list(range(50)))
    assert data.train.targets.tolist() == [value % 2 for value in train]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": IMAGES, "b": LABELS}, "do not pair up"),
        ({"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES}, "do not pair up"),
        ({"x": IMAGES, "y": LABELS[:5]}, "12 inputs but labels"),
        ({"x": IMAGES[:0], "y": LABELS[:0]}, "at least one example"),
        ({"x": IMAGES * np.nan, "y": LABELS}, "NaN"),
        ({"x": IMAGES, "y": LABELS + 0.5}, "whole numbers"),
        ({"x": IMAGES, "y": LABELS * 0}, "one class"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "Python objects"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES, "y_test": LABELS + 1}, r"lack: \[3\]"),
    ],
)
def test_bad_arrays(tmp_path, arrays, message):
    with pytest.raises(GengapError, match=message):
        from_npz(tmp_path, **arrays)


def test_a_cut_archive(tmp_path):
    from_npz(tmp_path, x=IMAGES, y=LABELS)
    path = tmp_path / "own.npz"
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(GengapError, match="cut short"):
        load_data("npz", path)


def save(path, array, mode=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(array)
    (image.convert(mode) if mode else image).save(path)


def test_a_folder_as_people_have_it(tmp_path):
    colour, grey = IMAGES[0], IMAGES[1, :, :, 0]
    save(tmp_path / "Train/cat/a.PNG", colour)
    save(tmp_path / "Train/cat/more/b.bmp", grey)
    save(tmp_path / "Train/dog/c.png", colour, "RGBA")
    save(tmp_path / "Train/dog/d.png", grey.astype(np.uint16) * 257)
    save(tmp_path / "val/dog/e.png", grey, "P")
    for litter in (".DS_Store", "Train/Thumbs.db", "Train/cat/._a.PNG", "Train/.git/x.png"):
        (tmp_path / litter).parent.mkdir(exist_ok=True)
        (tmp_path / litter).write_bytes(b"litter")
    data = load_data("folder", tmp_path)
    in_colour, in_grey = colour.transpose(2, 0, 1), np.stack([grey] * 3)
    assert np.allclose(data.train.inputs * 255, [in_colour, in_grey, in_colour, in_grey])
    assert np.allclose(data.test.inputs * 255, [in_grey])
    assert (data.train.targets.tolist(), data.test.targets.tolist()) == ([0, 0, 1, 1], [1])


@pytest.fixture
def vehicles(tmp_path):
    for number, image in enumerate(IMAGES[:10]):
        save(tmp_path / ("car", "train")[number % 2] / f"{number}.JPG", image)
    return tmp_path


def test_train_may_be_a_class(vehicles):
    data = load_data("folder", vehicles)
    assert (data.classes, len(data.train), len(data.test)) == (("car", "train"), 8, 2)


def test_mixed_sizes_need_an_image_size(vehicles):
    save(vehicles / "car/large.png", pixels(9, 9))
    with pytest.raises(GengapError, match=r"large\.png is 9×9.*data\.image_size"):
        load_data("folder", vehicles)
    assert load_data("folder", vehicles, image_size=4).train.inputs.shape[1:] == (3, 4, 4)


def test_a_cut_image_is_named(vehicles):
    path = vehicles / "car/0.JPG"
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(GengapError, match=r"0\.JPG is cut short"):
        load_data("folder", vehicles)


def test_other_files_are_not_dropped_silently(vehicles):
    (vehicles / "car/photo.heic").write_bytes(b"")
    with pytest.warns(UserWarning, match=r"photo\.heic"):
        load_data("folder", vehicles)


def test_an_empty_class(vehicles):
    (vehicles / "bus").mkdir()
    with pytest.raises(GengapError, match="bus holds no images"):
        load_data("folder", vehicles)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (IMAGES, IMAGES * 0.999),
        (IMAGES * 0.999, IMAGES),
        (IMAGES.astype(float), IMAGES / 255),
        (IMAGES.reshape(12, -1), IMAGES.reshape(12, -1).astype(int)),
    ],
)
def test_sets_on_different_scales_are_refused(tmp_path, train, test):
    with pytest.raises(GengapError, match="same type and scale"):
        from_npz(tmp_path, x_train=train, y_train=LABELS, x_test=test, y_test=LABELS)


def test_bytes_go_with_pixels_that_are_already_scaled(tmp_path):
    data = from_npz(tmp_path, x_train=IMAGES, y_train=LABELS, x_test=IMAGES / 255, y_test=LABELS)
    assert np.allclose(data.train.inputs, data.test.inputs)
