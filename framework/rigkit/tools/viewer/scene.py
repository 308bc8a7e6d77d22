"""Draws the rig in 3-D: each pose with its trail, and the solids that components describe."""

import contextlib
import itertools
from collections.abc import Callable, Sequence

import numpy as np
import viser
from scipy.spatial import ConvexHull
from viser.transforms import SO3

from rigkit import Array, Pose
from rigkit.kit.solids import ArmSegment, ArmShape
from rigkit.tools.curves import has_type
from rigkit.tools.viewer.history import History
from rigkit.tools.viewer.images import make_thumbnail

type _Updater = Callable[[], None]
"""Moves one object's nodes to the latest samples."""

_BLUE = (31, 111, 178)
_ORANGE = (224, 130, 20)
_STEEL = (176, 186, 196)
_TOOL_COLOR = (70, 78, 88)
_SKIN = (222, 160, 125)
_CAMERA_ORIENTATION = SO3.from_matrix(np.array([[0.0, 0, 1], [0, 1, 0], [-1, 0, 0]]))
_IDENTITY = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0)
_MAX_TRAIL_POINTS = 150
_MAX_DISCS = 32


class Scene:
    """Adds the poses and solids of the run in `history` to the 3-D scene of `server`."""

    def __init__(self, server: viser.ViserServer, history: History) -> None:
        self._scene = server.scene
        self._history = history
        self._node_names = (f"/{index}" for index in itertools.count())
        self._radius = 0.0
        """The expected distance of the farthest object from the origin, in metres."""
        self._bases: dict[str, str] = {}
        """By the prefix of an arm's signals, the node that is its base frame."""
        self._updaters: list[_Updater] = []
        # A solid's keys are its builder's parameters.
        builders: dict[str, Callable[..., _Updater]] = {
            "arm": self._add_arm,
            "chain": self._add_chain,
            "surface": self._add_surface,
            "discs": self._add_discs,
        }
        solid_types = set()
        for component_name, component in history.manifest["components"].items():
            for solid in map(dict, component.get("solids", ())):
                solid_type = solid.pop("kind")
                solid_types.add(solid_type)
                self._updaters.append(builders[solid_type](f"{component_name}.", **solid))
        poses = [name for name in history.component_signals if has_type(history.signals[name], Pose)]
        self._updaters += [self._add_pose(name) for name in poses if not history.signals[name]["truth"]]
        self.is_empty = not self._updaters
        if not self.is_empty:
            radius = self._radius or 1.0
            cell_size = 10 ** np.floor(np.log10(radius / 2))
            self._scene.add_grid("/floor", 4 * radius, 4 * radius, cell_size=cell_size, section_size=10 * cell_size)
            is_planar = solid_types == {"discs"}
            camera = server.initial_camera
            camera.position = radius * np.array((0, -1.6, 2.6) if is_planar else (1.2, -2.0, 1.1))
            camera.look_at = radius * np.array((0, 0, 0) if is_planar else (0.36, 0, 0.3))
            camera.fov = 0.9

    def update_nodes(self) -> None:
        """Move every object to the latest samples."""
        for update in self._updaters:
            with contextlib.suppress(LookupError, ValueError, TypeError):  # No sample yet, or one of another shape.
                update()

    def _get_finite_value(self, name: str) -> Array:
        return np.asarray_chkfinite(self._history.latest_values[name], float)

    def _make_child_path(self, parent: str) -> str:
        return parent + next(self._node_names)

    def _add_frame(self, parent: str, pose: Sequence[float]) -> viser.FrameHandle:
        """Add an invisible node at `pose` in the frame of the node `parent`."""
        return self._scene.add_frame(
            self._make_child_path(parent), show_axes=False, position=np.array(pose[:3]), wxyz=np.roll(pose[3:], 1)
        )

    def _add_base(self, prefix: str, pose: Sequence[float]) -> str:
        self._bases[prefix] = self._add_frame("", pose).name
        return self._bases[prefix]

    def _find_base(self, name: str) -> str:
        """Return the base node of the arm that outputs or else receives the signal `name`, or else of the first arm."""
        components = self._history.manifest["scenario"]["components"]
        owners = [prefix for prefix in self._bases if name.startswith(prefix)]
        receivers = [prefix for prefix in self._bases if name in components[prefix[:-1]].get("inputs", {}).values()]
        return next((self._bases[prefix] for prefix in (*owners, *receivers, *self._bases)), "")

    def _add_pose(self, name: str) -> _Updater:
        base = self._find_base(name)
        frame = self._scene.add_frame(self._make_child_path(base), axes_length=0.04, axes_radius=0.0015, visible=False)
        trail = self._scene.add_line_segments(
            self._make_child_path(base), np.zeros((1, 2, 3)), _ORANGE, thickness=2.5, thickness_units="screen"
        )

        def update_pose() -> None:
            pose = self._get_finite_value(name)
            _, recent_poses = self._history.get_recent_rows(name)
            frame.position = pose[:3]
            frame.wxyz = np.roll(pose[3:], 1)
            frame.visible = True
            if len(recent_poses) > 1:
                stride = -(-len(recent_poses) // _MAX_TRAIL_POINTS)
                path = np.nan_to_num(recent_poses[::stride, :3])
                trail.points = np.stack([path[:-1], path[1:]], axis=1).astype(np.float32)

        return update_pose

    def _add_rod(self, parent: str, end: Sequence[float], radius: float, color: tuple[int, int, int]) -> None:
        """Add a cylinder from the origin of the node `parent` to the point `end` in its frame."""
        length = float(np.linalg.norm(end))
        if length:
            rotation = SO3.from_z_radians(np.arctan2(end[1], end[0])) @ SO3.from_y_radians(np.arccos(end[2] / length))
            self._scene.add_cylinder(
                self._make_child_path(parent), radius, length, color, wxyz=rotation.wxyz, position=np.divide(end, 2)
            )

    def _add_shape(self, parent: str, shape: ArmShape, color: tuple[int, int, int], opacity: float | None) -> None:
        _, shape_type, pose, size = shape
        node = self._add_frame(parent, pose).name
        path = f"{node}/shape"
        if shape_type == "mesh":
            vertices = np.reshape(size, (-1, 3))
            faces = ConvexHull(vertices, qhull_options="QJ").simplices
            self._scene.add_mesh_simple(
                path, vertices, faces, color=color, opacity=opacity, flat_shading=True, side="double"
            )
        elif shape_type == "box":
            self._scene.add_box(path, color, np.multiply(size, 2), opacity=opacity)
        elif shape_type == "ellipsoid":
            self._scene.add_icosphere(path, 1.0, color, scale=(size[0], size[1], size[2]), opacity=opacity)
        else:
            radius, half_length = size[0], 0.0 if shape_type == "sphere" else size[1]
            if half_length:
                self._scene.add_cylinder(path, radius, 2 * half_length, color, opacity=opacity)
            for z in () if shape_type == "cylinder" else {-half_length, half_length}:
                self._scene.add_icosphere(
                    self._make_child_path(node), radius, color, subdivisions=2, position=(0, 0, z), opacity=opacity
                )

    def _add_arm(
        self,
        prefix: str,
        segments: list[ArmSegment],
        joints: str,
        flange: list[float],
        tip: list[float],
        shapes: list[ArmShape],
        base_pose: list[float],
        obstacles: list[ArmShape],
    ) -> _Updater:
        """Add an arm. The parameters are those of `rigkit.kit.solids.create_arm`."""
        ends = [*(segment[0][:3] for segment in segments), flange]
        length = float(np.linalg.norm(ends, axis=1).sum())
        self._radius = max(self._radius, 0.8 * length + float(np.linalg.norm(base_pose[:3])))
        rod_radius = length / 32
        nodes = [self._add_base(prefix, base_pose)]
        joint_frames = []
        for origin, *_ in segments:
            joint_frames.append(self._add_frame(self._add_frame(nodes[-1], origin).name, _IDENTITY))
            nodes.append(joint_frames[-1].name)
        for shape in shapes:
            self._add_shape(nodes[shape[0] + 1], shape, _STEEL if shape[0] % 2 else _BLUE, None)
        if not shapes:
            for node, end in zip(nodes, ends, strict=True):
                self._scene.add_icosphere(f"{node}/joint", rod_radius * 1.35, _BLUE, subdivisions=2)
                self._add_rod(node, end, rod_radius, _STEEL)
        flange_node = self._add_frame(nodes[-1], (*flange, *_IDENTITY[3:])).name
        self._add_rod(flange_node, np.subtract(tip, flange).tolist(), rod_radius / 2, _TOOL_COLOR)
        for shape in obstacles:
            self._add_shape("", shape, _ORANGE, 0.5)

        def update_arm() -> None:
            positions = self._get_finite_value(prefix + joints)
            for frame, (_, axis, index, is_prismatic, multiplier, offset) in zip(joint_frames, segments, strict=True):
                displacement = np.multiply(axis, positions[index] * multiplier + offset)
                if is_prismatic:
                    frame.position = displacement
                else:
                    frame.wxyz = SO3.exp(displacement).wxyz

        return update_arm

    def _add_chain(
        self,
        prefix: str,
        links: list[tuple[float, float, float, float]],
        joints: str,
        tool: list[float],
        camera: tuple[str, float] | None,
        base_pose: list[float] | None = None,
    ) -> _Updater:
        """Add an arm. Each link has the Denavit-Hartenberg parameters a, d, alpha and its joint's offset."""
        length = sum(abs(a) + abs(d) for a, d, _, _ in links)
        self._radius = max(self._radius, length * (1.6 if camera else 0.7))
        rod_radius = length / 32
        parent = self._add_base(prefix, base_pose or _IDENTITY)
        joint_frames = []
        for a, d, alpha, _ in links:
            joint_path = self._make_child_path(parent)
            joint_frames.append(self._scene.add_frame(joint_path, show_axes=False))
            self._scene.add_icosphere(f"{joint_path}/joint", rod_radius * 1.35, _BLUE, subdivisions=2)
            self._add_rod(joint_path, (a, 0, d), rod_radius, _STEEL)
            parent = f"{joint_path}/end"
            self._scene.add_frame(parent, show_axes=False, wxyz=SO3.from_x_radians(alpha).wxyz, position=(a, 0, d))
        self._add_rod(parent, tool, rod_radius / 2, _TOOL_COLOR)
        if camera:
            image_port, field_of_view = camera
            frustum = self._scene.add_camera_frustum(
                f"{parent}/lens",
                field_of_view,
                4 / 3,
                scale=length / 4,
                thickness=1.5,
                thickness_units="screen",
                wxyz=_CAMERA_ORIENTATION.wxyz,
            )

        def update_chain() -> None:
            for frame, angle, link in zip(joint_frames, self._get_finite_value(prefix + joints), links, strict=True):
                frame.wxyz = SO3.from_z_radians(angle + link[3]).wxyz
            if camera:
                image = make_thumbnail(self._history.latest_values[prefix + image_port])
                frustum.image = image
                frustum.aspect = image.shape[1] / image.shape[0]

        return update_chain

    def _add_surface(
        self, prefix: str, heights: list[list[float]], half_width: float, heading: float, centre: str
    ) -> _Updater:
        z = np.array(heights, float)
        x, y = np.meshgrid(*(np.linspace(-half_width, half_width, size) for size in z.shape), indexing="ij")
        indices = np.arange(z.size).reshape(z.shape)
        corners = np.stack([indices[:-1, :-1], indices[1:, :-1], indices[1:, 1:], indices[:-1, 1:]], axis=-1)
        faces = corners[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
        mesh = self._scene.add_mesh_simple(
            next(self._node_names),
            np.stack([x, y, z], axis=-1).reshape(-1, 3),
            faces[z.ravel()[faces].any(axis=1)],
            color=_SKIN,
            wxyz=SO3.from_z_radians(heading).wxyz,
            visible=False,
        )
        self._radius = max(self._radius, half_width)

        def update_surface() -> None:
            mesh.position = self._get_finite_value(prefix + centre)
            mesh.visible = True

        return update_surface

    def _add_discs(self, prefix: str, centres: str, radii: str | list[float], extent: float) -> _Updater:
        """Add discs that are opaque if they are true state, and otherwise taller and translucent."""
        is_true_state = self._history.signals[prefix + centres]["truth"]
        color = _STEEL if is_true_state else _ORANGE
        opacity = None if is_true_state else 0.5
        height = 1.0 if is_true_state else 2.0
        discs: list[viser.CylinderHandle] = []
        self._radius = max(self._radius, 1.3 * extent)

        def update_discs() -> None:
            positions = self._get_finite_value(prefix + centres)[:_MAX_DISCS]
            disc_radii = self._get_finite_value(prefix + radii) if isinstance(radii, str) else radii
            while len(discs) < len(positions):
                discs.append(self._scene.add_cylinder(next(self._node_names), 1.0, height, color, opacity=opacity))
            for disc, (x, y), radius in zip(discs, positions, disc_radii, strict=False):
                disc.position = (x, y, radius * (0.5 if is_true_state else 1.02))
                disc.scale = float(radius * (1 if is_true_state else 1.02))
            for index, disc in enumerate(discs):
                disc.visible = index < len(positions)

        return update_discs
