"""`rigkit train digits`, and MNIST's files."""

import functools
import gzip
import http.server
import threading
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import rigkit
from rigkit_devices.nao import mnist, strokes
from rigkit_plugins.digits import commands
from rigkit_plugins.digits.training import train
from runners import run_cli

pytestmark = pytest.mark.slow


@pytest.mark.extended
def test_network_learns_the_labels_of_custom_directories_and_training_resumes(monkeypatch, capsys):
    """The directories swap 2 and 5, which only a network that learned from them can know."""
    rng = np.random.default_rng(0)
    for digit, label in ((2, 5), (5, 2), (0, 0)):
        Path(f"custom/{label}").mkdir(parents=True)
        for index in range(20):
            PIL.Image.fromarray(230 - np.pad(strokes.render_digit(digit, rng), 15) // 2).save(
                f"custom/{label}/{index}.jpg"
            )
    Path("custom/0/truncated.jpg").write_bytes(b"\xff\xd8")
    monkeypatch.setattr("rigkit_plugins.digits.training._MIN_EPOCH_SIZE", 3000)
    commands.train([Path("custom")], networks=["bp"], paper=True, epochs=1)
    output = capsys.readouterr()
    assert "truncated.jpg" in output.err
    assert "100.00% right of 6 held out" in output.out
    curves = Path("runs/train-digits/bp/curves.csv")
    first_curves = curves.read_text()
    model = train(["custom"], networks=["bp"], paper=True, epochs=2)["bp"].model
    assert curves.read_text().startswith(first_curves)
    losses = np.loadtxt(curves, delimiter=",", skiprows=1)[:, 1]
    assert losses[1] < losses[0] / 3
    analyzer = rigkit.lowlevel.create_component("digits", {"model": model})
    assert [analyzer.analyze(np.asarray(PIL.Image.open(f"custom/{label}/1.jpg")))["text"] for label in "520"] == list(
        "520"
    )
    with pytest.raises(rigkit.InputError, match="its --paper is true, not false"):
        train(["custom"], networks=["bp"])
    with pytest.raises(rigkit.InputError, match="not a network of 2 classes"):
        rigkit.lowlevel.create_component("digits", {"whole": model})


@pytest.mark.extended
def test_convolutional_networks_learn_from_a_subset_of_mnist(data, monkeypatch):
    read_split = mnist.read_split
    monkeypatch.setattr(mnist, "read_split", lambda *arguments: [array[:2000] for array in read_split(*arguments)])
    monkeypatch.setattr("rigkit_plugins.digits.training._MIN_EPOCH_SIZE", 5000)
    results = train([data / "mnist"], networks=["cnn", "whole"], epochs=1)
    assert results["cnn"].accuracy > 0.85
    assert results["whole"].accuracy > 0.65


def test_download_verifies_checksums(data):
    Path("mirror").mkdir()
    for file in (data / "mnist").glob("*.gz"):
        Path("mirror", file.name).symlink_to(file)
    corrupt_path = Path("mirror/t10k-labels-idx1-ubyte.gz")
    corrupt_path.unlink()
    corrupt_path.write_bytes(gzip.compress(bytes(10_008)))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="mirror")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}"
        try:
            assert "checksum differs" in run_cli("train", "digits", "--download", "--mirror", mirror, code=2).stderr
            corrupt_path.write_bytes((data / "mnist" / corrupt_path.name).read_bytes())
            mnist.download_files(Path("data/mnist"), mirror)
        finally:
            server.shutdown()
    expected_counts = [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    assert np.bincount(mnist.read_split(Path("data"), "t10k")[1]).tolist() == expected_counts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "--download"), (["--data", "none"], "No such file"), (["--data", ".", "--network", "cn"], '"cnn"')],
)
def test_invalid_argument_is_reported(arguments, message):
    assert message in run_cli("train", "digits", *arguments, code=2).stderr
