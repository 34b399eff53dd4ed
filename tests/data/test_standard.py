import gzip
import hashlib
import io
import os
import pickle
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets
from torchvision.transforms.functional import to_tensor

from gengap import GengapError
from gengap.data import download, load_data
from tests.data.files import idx_bytes, idx_files, pixels, write_idx


def assert_same_as_torchvision(examples, dataset):
    assert torch.equal(examples.inputs, torch.stack([to_tensor(image) for image, _ in dataset]))
    assert examples.targets.tolist() == [label for _, label in dataset]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("rename", [str, str.upper, lambda name: name.replace("-idx", ".idx")])
@pytest.mark.parametrize("place", [".", "mnist", "MNIST/raw"])
def test_idx_files_however_they_are_kept(tmp_path, zipped, rename, place):
    arrays = idx_files()
    write_idx(tmp_path / place, arrays, rename, zipped)
    data = load_data("mnist", tmp_path)
    assert np.allclose(data.train.inputs[:, 0] * 255, arrays["train-images-idx3-ubyte"])
    assert data.test.targets.tolist() == [0, 1, 2, 0, 1, 2]


def test_root_comes_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("GENGAP_DATA", str(write_idx(tmp_path, idx_files(count=9))))
    assert len(load_data("fashion_mnist").train) == 9


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("keep", [0, 3, 10, -5])
def test_a_cut_file_is_named(tmp_path, zipped, keep):
    (path,) = write_idx(tmp_path, idx_files(), zipped=zipped).glob("train-images*")
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(GengapError, match=r"train-images.*Replace"):
        load_data("mnist", tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda files: files.pop("t10k-labels-idx1-ubyte"), "lacks t10k-labels"),
        (lambda files: files.clear(), "gengap-data mnist"),
        (lambda files: files.update({"t10k-labels-idx1-ubyte": pixels(5)}), "6 images.*5 labels"),
        (lambda files: files.update({"t10k-images-idx3-ubyte": pixels(6, 2, 2)}), "same shape"),
        (lambda files: files.update(idx_files(count=0)), "empty"),
    ],
)
def test_bad_idx_folders(tmp_path, change, message):
    files = idx_files()
    change(files)
    with pytest.raises(GengapError, match=message):
        load_data("mnist", write_idx(tmp_path, files))


@pytest.fixture
def server():
    """Serves the dictionary `server.files` on loopback, and notes the requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            http.requests.append(self.path)
            content = http.files.get(self.path[1:])
            self.send_response(200 if content else 404)
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.files, http.requests, http.url = {}, [], f"http://127.0.0.1:{http.server_port}/"
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield http
        http.shutdown()


def md5(content):
    return hashlib.md5(content).hexdigest()


@pytest.fixture
def mnist_server(server, monkeypatch):
    server.files = {f"{name}.gz": gzip.compress(idx_bytes(a)) for name, a in idx_files().items()}
    monkeypatch.setattr(datasets.MNIST, "mirrors", [server.url + "gone/", server.url])
    monkeypatch.setattr(datasets.MNIST, "resources", [(k, md5(v)) for k, v in server.files.items()])
    return server


def test_jobs_that_download_at_once_fetch_each_file_once(tmp_path, mnist_server):
    with ThreadPoolExecutor(4) as pool:
        loaded = list(pool.map(lambda _: load_data("mnist", tmp_path, download=True), range(4)))
    assert sorted(r[1:] for r in mnist_server.requests if "gone" not in r) == sorted(
        mnist_server.files
    )
    for data in loaded:
        assert_same_as_torchvision(data.train, datasets.MNIST(tmp_path))


def test_nothing_is_fetched_unasked(tmp_path, mnist_server):
    with pytest.raises(GengapError, match=r"data\.download=true"):
        load_data("mnist", tmp_path)
    assert mnist_server.requests == []


def test_downloading_again_repairs_a_cut_file(tmp_path, mnist_server):
    path = download("mnist", tmp_path) / "train-images-idx3-ubyte"
    whole = path.read_bytes()
    path.write_bytes(whole[:50])
    download("mnist", tmp_path)
    assert path.read_bytes() == whole


def test_the_command_keeps_no_file_with_a_wrong_checksum(tmp_path, server, gengap):
    server.files = {"train-images-idx3-ubyte.gz": b"something else"}
    output = gengap.fails("mnist", "--root=data", f"--mirror={server.url}", command="gengap-data")
    assert "wrong checksum" in output
    assert not list(tmp_path.rglob("*ubyte*"))


@pytest.mark.parametrize(
    ("source", "key"), [(datasets.CIFAR10, "labels"), (datasets.CIFAR100, "fine_labels")]
)
def test_cifar_is_read_as_torchvision_reads_it(tmp_path, server, monkeypatch, source, key):
    batches = {
        name: {"data": pixels(3, 3072, seed=i), key: [i, 9, 0], "coarse_labels": [1, 1, 1]}
        for i, (name, _) in enumerate(source.train_list + source.test_list)
    }
    batches["meta"] = {"fine_label_names": [f"class {i}" for i in range(100)]}
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, batch in batches.items():
            content = pickle.dumps(batch, protocol=2)
            member = tarfile.TarInfo(f"{source.base_folder}/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    server.files = {source.filename: archive.getvalue()}
    monkeypatch.setattr(source, "url", server.url + source.filename)
    monkeypatch.setattr(source, "tgz_md5", md5(archive.getvalue()))
    monkeypatch.setattr(source, "_check_integrity", lambda self: True)
    monkeypatch.setattr(source, "_load_meta", lambda self: None)
    data = load_data(source.__name__.lower(), tmp_path, download=True)
    assert f"CIFAR{len(data.classes)}" == source.__name__
    assert_same_as_torchvision(data.train, source(tmp_path))
    assert_same_as_torchvision(data.test, source(tmp_path, train=False))


def test_other_images_are_not_taken_for_cifar(tmp_path):
    for folder in ("train/a", "train/b", "test/a"):
        (tmp_path / folder).mkdir(parents=True)
        Image.fromarray(pixels(32, 32, 3)).save(tmp_path / folder / "0.png")
    with pytest.raises(GengapError, match=r"not cifar100.*data=folder"):
        load_data("cifar100", tmp_path)


def test_a_cifar_batch_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(GengapError, match="not a CIFAR-10 batch"):
        load_data("cifar10", tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "other", "mean"),
    [("mnist", "fashion_mnist", 0.1307), ("fashion_mnist", "mnist", 0.2860)],
)
def test_real_data_is_whole_and_not_taken_for_the_other(real_data, name, other, mean):
    data = load_data(name, real_data)
    assert (data.train.inputs.shape, len(data.test)) == ((60_000, 1, 28, 28), 10_000)
    assert data.train.inputs.mean() == pytest.approx(mean, abs=1e-4)
    with pytest.raises(GengapError, match=f"are {name}, not {other}"):
        load_data(other, real_data / name)
