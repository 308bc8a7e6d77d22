"""`evaluate`, `train`, `overlay`, `teach` and `init` replace no file of another input, and keep results private."""

import stat
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.PngImagePlugin
import pytest

import rigkit
from rigkit.kit.results import publish_results
from rigkit_devices.sim import overlay
from rigkit_plugins.control.teach import teach


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize("out", [None, Path("out")])
def test_evaluation_is_private(out):
    publish_results("test", out, True, lambda: ({"patient": "Doe"}, []))
    (results_path,) = Path().rglob("results.json")
    assert get_mode(results_path.parent) == 0o700
    assert [get_mode(path) for path in results_path.parent.iterdir()] == [0o600, 0o600]


def test_evaluation_keeps_the_results_of_one_that_finished_meanwhile():
    def evaluate_slowly():
        publish_results("fast", Path("out"), True, lambda: ({"name": "fast"}, []))
        return {"name": "slow"}, []

    with pytest.raises(rigkit.InputError, match=r"results\.json already exists"):
        publish_results("slow", Path("out"), True, evaluate_slowly)
    assert "fast" in Path("out/results.json").read_text()
    assert "fast: evaluation" in Path("out/report.html").read_text()


def test_training_replaces_only_its_own_files_and_is_private():
    torch = pytest.importorskip("torch")
    from rigkit.kit.training import TrainingDirectory

    class Optimizer:  # torch.optim takes seconds to import.
        def state_dict(self):
            return {"state": {}}

    network = torch.nn.Linear(1, 1)
    first, second = (TrainingDirectory(Path("out"), {"--seed": seed}) for seed in (1, 2))
    for step in range(2):
        first.save(network, Optimizer(), {"step": step})
    checkpoint = Path("out/checkpoint.safetensors").read_bytes()
    with pytest.raises(rigkit.InputError, match="its --seed is 1, not 2"):
        second.save(network, Optimizer(), {})
    with pytest.raises(rigkit.InputError, match="its --seed is 1, not 2"):
        second.write_weights(network.state_dict())
    assert [path.read_bytes() for path in Path("out").iterdir()] == [checkpoint]
    assert (get_mode("out"), get_mode(first.write_weights(network.state_dict()))) == (0o700, 0o600)

    TrainingDirectory(Path("out"), {"--seed": 1}).write_weights({})
    Path("out/.checksums").unlink()  # As version 0.1.0 left the directory.
    TrainingDirectory(Path("out"), {"--seed": 1}).write_weights(network.state_dict())
    Path("out/model.onnx").write_text("my quantised model")
    with pytest.raises(rigkit.InputError, match=r"model\.onnx already exists and is not an unedited file"):
        TrainingDirectory(Path("out"), {"--seed": 1})

    TrainingDirectory(Path("other"), {}, {"patient.trace": "first"}).save(network, Optimizer(), {})
    TrainingDirectory(Path("other"), {}, {"patient.trace": "first"})
    with pytest.raises(rigkit.InputError, match=r"the file that patient\.trace names has changed"):
        TrainingDirectory(Path("other"), {}, {"patient.trace": "second"})


def test_overlay_replaces_only_its_own_overlay_of_the_same_image():
    def draw_overlay(image_path, out="overlay.png"):
        overlay.command("ultrasound-autonomous", picture=Path(image_path), out=Path(out))

    for name, value in (("first.png", 50), ("second.png", 90)):
        PIL.Image.fromarray(np.full((48, 64, 3), value, np.uint8)).save(name)
    draw_overlay("first.png")
    PIL.Image.new("RGB", (64, 48), (70, 70, 70)).save("first.png")  # The photograph is taken again.
    draw_overlay("first.png")
    assert get_mode("overlay.png") == 0o600
    with PIL.Image.open("overlay.png") as image:
        assert image.getpixel((0, 0)) == (70, 70, 70)
        metadata = PIL.PngImagePlugin.PngInfo()
        for key, value in image.text.items():
            metadata.add_text(key, value)
        image.putpixel((0, 0), (1, 2, 3))
        image.save("edited.png", pnginfo=metadata)
    Path("notes.png").write_text("not an image")
    for image_path, out in [
        ("second.png", "overlay.png"),
        *(("first.png", f"{name}.png") for name in ("second", "edited", "notes")),
    ]:
        content = Path(out).read_bytes()
        with pytest.raises(rigkit.InputError, match="already exists and is not an unedited overlay"):
            draw_overlay(image_path, out)
        assert Path(out).read_bytes() == content


def test_teach_refuses_a_broken_link_before_it_opens_a_device():
    Path("taught.yaml").symlink_to("missing.yaml")
    with pytest.raises(rigkit.InputError, match="never overwritten"):
        teach("ultrasound-scan", "taught.yaml")


def test_init_writes_through_no_link_and_leaves_identical_models_alone():
    rigkit.init("ultrasound-autonomous", "first.yaml")
    model = next(Path().glob("*/*.onnx"))
    modified_time = model.stat().st_mtime_ns
    rigkit.init("ultrasound-autonomous", "second.yaml")
    assert model.stat().st_mtime_ns == modified_time
    model.unlink()
    model.symlink_to(Path("elsewhere").absolute())
    with pytest.raises(rigkit.InputError, match="exists already"):
        rigkit.init("ultrasound-autonomous", "third.yaml")
    assert sorted(path.name for path in Path().iterdir() if path.is_file()) == ["first.yaml", "second.yaml"]
