import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from flower_cl import SetupError
from flower_cl.data import fashion_mnist

IMAGES = np.random.RandomState(0).randint(256, size=(3, 28, 28), dtype=np.uint8)
FILES = {
    name: struct.pack(f">xxBB{x.ndim}I", 8, x.ndim, *x.shape) + x.tobytes()
    for name in fashion_mnist.SHA256
    for x in [IMAGES if "images" in name else np.array([9, 0, 4], np.uint8)]
}
CHECKSUMS = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    (folder := tmp_path / "mirror").mkdir()
    for name, content in FILES.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(content))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_download_is_checked_and_then_cached(mirror):
    (rows, labels), _ = fashion_mnist.load(fashion_mnist.download(Path("cache"), mirror, CHECKSUMS))
    assert np.array_equal((rows * 255).round(), IMAGES.reshape(3, 784))
    assert labels.tolist() == [9, 0, 4]
    for packed in Path("mirror").glob("t10k*"):
        packed.unlink()
    Path("cache/train-labels-idx1-ubyte").write_bytes(b"cut short")
    fashion_mnist.download(Path("cache"), mirror, CHECKSUMS)
    assert {path.name: path.read_bytes() for path in Path("cache").iterdir()} == FILES


def test_a_wrong_or_absent_file_is_not_kept(mirror):
    with pytest.raises(SetupError, match="wrong checksum"):
        fashion_mnist.download(Path("cache"), mirror)
    with pytest.raises(SetupError, match=r"404.*dataset-fashion-mnist"):
        fashion_mnist.download(Path("cache"), f"{mirror}/elsewhere", CHECKSUMS)
    assert not list(Path().glob("cache/*"))


@pytest.mark.usefixtures("mirror")
def test_debians_folder_is_found_without_being_told(monkeypatch):
    monkeypatch.setattr(fashion_mnist, "DEBIAN_FOLDER", Path("mirror"))
    assert fashion_mnist.load()[1][1].tolist() == [9, 0, 4]
    Path("mirror/t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(b"\0\0\x08\x01\0\0\0\x09"))
    with pytest.raises(SetupError, match="size doesn't match"):
        fashion_mnist.load()
