"""ONNX models as policies and analyzers, against NumPy."""

from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from onnx import TensorProto, helper

import fake_components
import onnx_models
import rigkit
from runners import get_compile_errors, run_scan_scenario

TWIST = {"twist": {"type": "twist", "frame": "tool"}}


@pytest.mark.slow
def test_model_of_the_fixed_law_holds_the_force_in_the_scan():
    weights = np.zeros((13, 6))
    weights[2, 2] = 1 / 333
    bias = np.zeros(6)
    bias[2] = 10 / 333
    takes = {"wrench": {"type": "wrench", "frame": "tool"}, "pose": {"type": "pose"}}
    control = {
        "use": "onnx",
        "model": onnx_models.save_linear_model("law.onnx", weights, bias),
        "takes": takes,
        "gives": TWIST,
    }
    settings = {"control": control | {"inputs": {"desired": None, "motion": None}}, "patient.breathing": None}
    summary = run_scan_scenario(settings, duration=10, out="run")
    assert summary.metrics["force_mean_n"] == pytest.approx(10, abs=0.1)
    assert rigkit.replay("run").identical


def test_inputs_are_scaled_and_joined_in_order_and_outputs_scaled():
    weights = np.random.default_rng(0).normal(size=(4, 2))
    takes = {"b": {"mean": [1, 2, 3], "std": 2}, "a": {"type": "scalar", "mean": 5}}
    gives = {"out": {"scale": [10, 20], "offset": 1}}
    policy = rigkit.lowlevel.create_component(
        "onnx", {"model": onnx_models.save_linear_model("m.onnx", weights), "takes": takes, "gives": gives}
    )
    expected = np.array([1.5, 1.5, 1.5, 2]) @ weights * [10, 20] + 1
    assert policy.act(a=7.0, b=np.array([4.0, 5, 6]))["out"] == pytest.approx(expected, rel=1e-5)


def test_ports_follow_from_a_model_with_several_tensors():
    nodes = [helper.make_node("Mul", ["Gain", "x"], ["y"]), helper.make_node("Neg", ["Gain"], ["minus:0"])]
    model = onnx_models.save_model("m.onnx", nodes, {"Gain": [1], "x": [1, 3]}, {"y": [1, 3], "minus:0": [1]})
    policy = rigkit.lowlevel.create_component("onnx", {"model": model})
    assert {name: port.type.name for name, port in policy.inputs.items()} == {"gain": "scalar", "x": "vector"}
    assert rigkit.lowlevel.to_json_value(policy.act(gain=2.0, x=np.array([1.0, 2, 3]))) == {
        "y": [2, 4, 6],
        "minus_0": -2,
    }


@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "expected"),
    [
        ([1, 3, 8, 8], [2, 3], TensorProto.FLOAT, [1, 0.4, 0]),
        (["n", "h", "w", 3], [1, 2], TensorProto.UINT8, [255, 102, 0]),
        ([1, 1, 64, 64], [2, 3], TensorProto.FLOAT, 136 / 255),
    ],
)
def test_image_is_converted_for_the_model(shape, axes, dtype, expected):
    PIL.Image.new("RGB", (40, 30), (255, 102, 0)).save("orange.png")
    model = onnx_models.save_color_mean_model("m.onnx", shape, axes, dtype)
    (findings,) = rigkit.analyze("onnx.analyzer", "orange.png", settings=[f"model={model}"])
    assert findings["means"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_classifier_labels_every_image_in_a_worker():
    Path("images").mkdir()
    for index, colour in enumerate(["blue", "red", "lime"]):
        PIL.Image.new("RGB", (9, 9), colour).save(f"images/{index}.png")
    classifier = {"use": "onnx.analyzer", "model": onnx_models.save_color_mean_model("m.onnx", [1, 3, 4, 4], [2, 3])}
    classifier |= {"gives": {"label": {"choices": ["red", "green", "blue"]}}, "inputs": {"input_1": "files.image"}}
    fake_components.run_scenario(
        {"components": {"files": {"use": "files.pictures", "folder": "images"}, "classifier": classifier}},
        out="run",
        realtime=True,
    )
    assert rigkit.Recording("run")["classifier.label"].values == ["blue", "red", "green"]


def test_scores_that_are_nan_select_no_action():
    gives = {"speed": {"choices": [-1, 1]}}
    policy = rigkit.lowlevel.create_component(
        "onnx", {"model": onnx_models.save_linear_model("m.onnx", [[1, -1]], [0, np.nan]), "gives": gives}
    )
    with pytest.raises(rigkit.SafetyStop):
        policy.act(obs=1.0)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "none.onnx"}, "no such model file"),
        ({"model": "junk.onnx"}, "junk.onnx: not an ONNX model"),
        ({"takes": {"obs": {"type": "pose"}}}, 'the model\'s "obs" takes 6 numbers, not the 7 of obs'),
        ({"takes": {"obs": {"tensor": "ob"}}}, 'Did you mean "obs"'),
        ({"takes": {"obs": {"std": [1, 2]}}}, "takes.obs.std needs one number or 6"),
        ({"takes": {"obs": {"type": "image"}}}, "is an image, but its tensor has the shape"),
        ({"gives": TWIST}, "gives.twist is a twist, but the model gives 2 numbers"),
        ({"gives": {"label": {"choices": ["a", "b", "c"]}}}, "has 3 choices, but the model scores 2"),
        ({}, "controls force, and no limit watches it"),
    ],
)
def test_model_that_does_not_fit_does_not_compile(settings, cause):
    Path("junk.onnx").write_bytes(b"\x80\x04 a pickle")
    policy = {
        "use": "onnx",
        "model": onnx_models.save_linear_model("m.onnx", np.ones((6, 2))),
        "inputs": {"obs": "s.out"},
    } | settings
    assert cause in get_compile_errors(
        {"components": {"s": {"use": fake_components.Script, "kind": rigkit.Wrench}, "policy": policy}}
    )
