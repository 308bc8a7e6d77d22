"""The `handover` state machine."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rigkit

PHASES = {
    "heat": {"follow": ["a", "b"], "next": [{"to": "hold", "when": {"hot": True}, "after": 3}]},
    "hold": {"add": 5, "next": [{"to": "heat", "when": {"level": {"below": 2}, "hot": False}}]},
}


def create_handover(phases=PHASES, **settings):
    handover = rigkit.lowlevel.create_component("handover", {"type": "scalar", "phases": phases, **settings})
    handover.reset(0)
    return handover


@given(st.lists(st.booleans(), max_size=30))
def test_transition_waits_until_its_condition_has_held_without_interruption(flags):
    handover = create_handover()
    results = [handover.act(now, "run", a=1.0, b=2.0, hot=flag, level=9.0) for now, flag in enumerate(flags)]
    expected = ["TTTT" in "".join("FT"[flag] for flag in flags[: index + 1]) for index in range(len(flags))]
    assert [result["hold"] for result in results] == expected
    assert [result["command"] for result in results] == [5 if is_holding else 3 for is_holding in expected]
    events = [result["phase"] for result in results if result["phase"]]
    assert events == ["heat"] * bool(flags) + ["hold"] * any(expected)


def test_every_condition_must_hold_and_none_counts_while_settling():
    handover = create_handover(dict(reversed(PHASES.items())))
    for phase, hot, level, expected in [
        ("settle", False, 1, "hold"),
        ("run", True, 1, "hold"),
        ("run", False, 1, "heat"),
    ]:
        assert handover.act(0, phase, a=0.0, b=0.0, hot=hot, level=level)[expected]


@pytest.mark.parametrize(
    ("phases", "message"),
    [
        ({"heat": {"next": [{"to": "haet"}]}}, 'Did you mean "heat"'),
        ({"a": {"follow": ["x"], "next": [{"to": "a", "when": {"x": True}}]}}, "both as a scalar and as a flag"),
        ({"a": {"next": [{"to": "a", "when": {"x": {"measure": "forse", "above": 1}}}]}}, 'Did you mean "force"'),
        ({"a": {"add": [1, 2]}}, "needs one number"),
        ({"command": {}}, "one of its outputs"),
        ({"mode": {"mode": "twist"}}, "one of its outputs"),
        ({"a": {"mode": "twist"}, "b": {}}, "phases.b has no `mode`"),
    ],
)
def test_invalid_phase_is_reported(phases, message):
    with pytest.raises(rigkit.InputError, match=message):
        create_handover(phases)


def test_mode_is_an_output_only_if_the_phases_state_it():
    assert "mode" not in create_handover().outputs
    assert create_handover({"mode": {}}).act(0, "run")["mode"] is True


@pytest.mark.parametrize(("command_type", "frame"), [("joints", None), ("pose", "base")])
def test_joints_and_poses_are_selected_and_kept(command_type, frame):
    phases = {
        "first": {"mode": "joint_target", "follow": ["a"], "next": [{"to": "keep"}]},
        "keep": {"mode": "twist", "next": [{"to": "second"}]},
        "second": {"mode": "pose_target", "follow": ["b"]},
    }
    handover = create_handover(phases, type=command_type)
    assert handover.outputs["command"].frame == handover.inputs["a"].frame == frame
    calls = enumerate(["settle", "run", "run"])
    results = [handover.act(now, phase, a=[1, now], b=[2, now]) for now, phase in calls]
    assert [result["command"] for result in results] == [[1, 0], [1, 1], [2, 2]]
    assert [result["mode"] for result in results] == ["joint_target", "twist", "pose_target"]


@pytest.mark.parametrize(
    ("phase", "message"),
    [({"follow": ["a", "b"]}, "cannot be summed"), ({"follow": ["a"], "add": 1}, "cannot be summed"), ({}, "first")],
)
def test_phase_must_select_one_joint_command(phase, message):
    with pytest.raises(rigkit.InputError, match=message):
        create_handover({"move": phase}, type="joints")
