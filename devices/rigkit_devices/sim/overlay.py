"""`rigkit overlay`: a real camera's view beside and under the simulated one, to line the two up."""

import contextlib
import functools
import hashlib
import io
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Annotated, Any, cast

import cv2
import numpy as np
from PIL import Image, PngImagePlugin
from typer import Option

import rigkit
from rigkit import Array, Fault, InputError, Pixels
from rigkit.kit import pose as p
from rigkit.kit.agent_spaces import crop_and_resize
from rigkit.kit.options import Emulate, Plugins, Profiles, Scenario, Settings
from rigkit.kit.outputs import ProtectedFile
from rigkit.kit.picture import read_image
from rigkit_devices.robot.model import IDENTITY, compose_poses
from rigkit_devices.sim.arm import DOWN, SimArm
from rigkit_devices.sim.camera import Camera

_HEIGHT = 480
_REFRESH_SECONDS = 0.5
_SIGNATURE_KEY = "rigkit overlay"


def _find_component(plan: rigkit.Plan, component_type: type) -> str | None:
    return next((name for name, spec in plan.parts.items() if type(spec.component) is component_type), None)


def _wait_for_samples(monitor: rigkit.Monitor, signals: list[str], timeout: float) -> list[Any]:
    monitor.step()
    samples: dict[str, rigkit.Sample] = {}
    deadline = monitor.now + timeout
    while missing := [signal for signal in signals if signal not in samples]:
        if monitor.failures or monitor.now > deadline:
            raise Fault("\n".join(monitor.failures.values()) or f"{missing[0]} gave no sample in {timeout:g} s")
        samples |= monitor.step()
    return [samples[signal].value for signal in signals]


def _render_simulated_view(scenario: str, simulated: rigkit.Plan, camera: str, pose: Array | None) -> Pixels:
    """Return the simulated view without anything that depends on the seed, and with the probe at `pose`."""
    camera_settings = simulated.parts[camera].component.settings
    no_randomness = dict.fromkeys(("clutter", "occluders", "noise", "randomise", "misplaced"), 0)
    size = {
        "width": round(_HEIGHT * camera_settings.width / camera_settings.height),
        "height": _HEIGHT,
        "rate": simulated.rate,
    }
    settings: dict[str, object] = {f"{camera}.{key}": value for key, value in (no_randomness | size).items()}
    if pose is not None and (arm := _find_component(simulated, SimArm)):
        base_pose = cast(SimArm, simulated.parts[arm].component).model.base_pose
        world_pose = compose_poses(base_pose or IDENTITY, tuple(pose.tolist()))
        rotation_vector = p.rotate(p.inverse(DOWN), p.turn_between(DOWN, p.orientation(world_pose)))
        settings |= {f"{arm}.start": p.head(world_pose), f"{arm}.start_rotation": rotation_vector}
    with rigkit.Monitor(rigkit.load(scenario, settings=settings)) as monitor:
        view: Pixels = _wait_for_samples(monitor, [f"{camera}.image"], 1.0)[0]
    return view


def compose_overlay(real: Pixels, simulated: Pixels) -> Pixels:
    """Return `real` as an agent receives it, `simulated`, and the first under the second's outlines, in one row."""
    fitted_view = np.broadcast_to(
        np.atleast_3d(crop_and_resize(real, (simulated.shape[1], simulated.shape[0]))), simulated.shape
    )
    marked = fitted_view.copy()
    marked[cv2.Canny(simulated, 60, 140) > 0] = (255, 0, 80)
    return np.hstack([fitted_view, simulated, marked])


def overlays(scenario: str, picture: Path | None = None, **options: Any) -> Generator[Pixels]:
    """Yield an overlay twice a second for the camera of `rigkit.load(scenario, **options)`, or once for `picture`."""
    simulated = rigkit.load(scenario)
    if (camera := _find_component(simulated, Camera)) is None:
        raise InputError(f"{simulated.name} has no `sim.camera` to compare with.")
    if picture is not None:
        yield compose_overlay(read_image(picture), _render_simulated_view(scenario, simulated, camera, None))
        return
    plan = rigkit.load(scenario, **options)
    devices = [*plan.real, *plan.emulated]
    arm = _find_component(simulated, SimArm)
    if camera not in devices:
        raise InputError(f"{camera} is not a real camera. Give the --profile that has one, or a --picture.")
    signals = [f"{camera}.image", *[f"{arm}.pose"] * (arm in devices)]
    with rigkit.Monitor(plan, [signal.partition(".")[0] for signal in signals]) as monitor:
        view = _render_simulated_view(
            scenario, simulated, camera, (*_wait_for_samples(monitor, signals, plan.settle), None)[1]
        )
        while True:
            yield compose_overlay(_wait_for_samples(monitor, signals[:1], plan.settle)[0], view)
            deadline = monitor.now + _REFRESH_SECONDS
            while monitor.now < deadline:
                monitor.step()


def _compute_signature(image: Image.Image, source: bytes) -> str:
    return hashlib.sha256(source + image.tobytes()).hexdigest()


def _encode_png(view: Pixels, source: bytes) -> bytes:
    """Return `view` as a PNG file with a checksum of its pixels and of `source`, which identifies the inputs."""
    image = Image.fromarray(view)
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text(_SIGNATURE_KEY, _compute_signature(image, source))
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1, pnginfo=metadata)
    return buffer.getvalue()


def _is_overlay_of(source: bytes, path: Path) -> bool:
    with (
        contextlib.suppress(OSError, ValueError, Image.DecompressionBombError),
        Image.open(path, formats=["PNG"]) as image,
    ):
        return _SIGNATURE_KEY in image.info and image.info[_SIGNATURE_KEY] == _compute_signature(image, source)
    return False


def command(
    scenario: Scenario,
    profiles: Profiles = None,
    settings: Settings = None,
    picture: Annotated[Path | None, Option(metavar="FILE", help="A photograph, in place of the camera.")] = None,
    out: Annotated[
        Path, Option(metavar="FILE.png", help="A new file, or an overlay of the same scenario and --picture.")
    ] = Path("overlay.png"),
    watch: Annotated[bool, Option("--watch", help="Write it again twice a second, until Ctrl-C.")] = False,
    emulate: Emulate = False,
    plugin: Plugins = None,
) -> None:
    """Draw the outlines of a scenario's simulated view over its real camera's. Nothing moves."""
    if out.suffix.lower() != ".png" or (picture is not None and out.resolve() == picture.resolve()):
        raise InputError(f"{out}: --out names a .png file other than the --picture.")
    source = os.fsencode(f"{Path(scenario).resolve()}\0{picture and picture.resolve()}")
    description = "an unedited overlay of the same scenario and --picture"
    is_same_overlay = functools.partial(_is_overlay_of, source)
    views = overlays(scenario, picture, profiles=profiles or (), settings=settings or (), emulate=emulate)
    with contextlib.closing(views), contextlib.redirect_stdout(sys.stderr):
        for view in views:
            ProtectedFile(out, description, is_same_overlay).write(_encode_png(view, source))
            if not watch:
                break
    print(f"Wrote {out}: the real view, the simulated one, and the two together.")
