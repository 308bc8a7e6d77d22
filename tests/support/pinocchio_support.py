"""An independent judge of an arm's kinematics, limits and distances, from Pinocchio and coal alone."""

import itertools
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

pin = pytest.importorskip("pinocchio")
coal = pytest.importorskip("coal")


def _read_excluded_pairs(path):
    """Return the pairs of links that the MJCF file at `path`, or the SRDF beside the URDF, exempts."""
    file = path.with_suffix(".srdf") if path.suffix == ".urdf" else path
    elements = ElementTree.parse(file).iter() if file.exists() else ()
    return {
        frozenset(value for name, value in element.items() if name in ("link1", "link2", "body1", "body2"))
        for element in elements
        if element.tag in ("disable_collisions", "exclude")
    }


class Judge:
    """The robot in the URDF or MJCF file `path`, moved by `joint_names`. Meshes stand for their convex hulls.

    Lengths are in metres, in the frame of `base_link` or else the root. `table` is the height of a level plane, or
    None. `boxes` maps a name to the side lengths and the centre of a box. `other_joints` maps a joint outside
    `joint_names`, such as a finger's, to its position, which is otherwise zero. `tip_link` is a link or a site.
    """

    def __init__(self, path, joint_names, *, tip_link=None, base_link=None, table=0.0, boxes=None, other_joints=None):
        path = Path(path)
        if path.suffix == ".urdf":
            self.model = model = pin.buildModelFromUrdf(str(path), mimic=True)
            geometry = pin.buildGeomFromUrdf(model, str(path), pin.COLLISION, package_dirs=[str(path.parent)])
        else:
            self.model = model = pin.buildModelFromMJCF(str(path))
            geometry = pin.buildGeomFromMJCF(model, str(path), pin.COLLISION)
        self.data = model.createData()
        self.joint_names = list(joint_names)
        self.other_joints = dict(other_joints or {})
        joints = [model.joints[model.getJointId(name)] for name in joint_names]
        self.lower = np.array([model.lowerPositionLimit[j.idx_q] if j.nq == 1 else -np.inf for j in joints])
        self.upper = np.array([model.upperPositionLimit[j.idx_q] if j.nq == 1 else np.inf for j in joints])
        self._columns = [joint.idx_v for joint in joints]
        self.max_speeds = model.velocityLimit[self._columns]
        pin.framesForwardKinematics(model, self.data, pin.neutral(model))
        self._base = self.data.oMf[self._find_frame(base_link)].copy() if base_link else pin.SE3.Identity()
        self._tip = tip_link and self._find_frame(tip_link)
        last_joint = model.frames[self._tip].parentJoint if tip_link else model.getJointId(self.joint_names[-1])
        chain = set(model.supports[last_joint]) - {0}

        bodies = []
        for shape in geometry.geometryObjects:
            if isinstance(shape.geometry, coal.BVHModelBase):
                shape.geometry.buildConvexHull(False, "Qt")
                shape.geometry = shape.geometry.convex
            bodies.append((model.frames[shape.parentFrame].name, len(chain & set(model.supports[shape.parentJoint]))))
        obstacles = {name: (coal.Box(*size), centre) for name, (size, centre) in (boxes or {}).items()}
        if table is not None:
            obstacles["table"] = coal.Halfspace(np.array([0.0, 0.0, 1.0]), 0.0), (0.0, 0.0, table)
        for name, (shape, centre) in obstacles.items():
            placement = self._base * pin.SE3(np.eye(3), np.array(centre, float))
            geometry.addGeometryObject(pin.GeometryObject(name, 0, 0, placement, shape))
            bodies.append((name, None))

        excluded_pairs = _read_excluded_pairs(path)
        self._pairs = []
        for (i, (first, first_depth)), (j, (second, second_depth)) in itertools.combinations(enumerate(bodies), 2):
            is_checked = first_depth if second_depth is None else abs(first_depth - second_depth) > 1
            if is_checked and frozenset((first, second)) not in excluded_pairs:
                geometry.addCollisionPair(pin.CollisionPair(i, j))
                self._pairs.append(frozenset((first, second)))
        self._depths = [depth for _, depth in bodies]
        self._geometry = geometry
        self._geometry_data = pin.GeometryData(geometry)

    def _find_frame(self, name):
        return max(i for i, frame in enumerate(self.model.frames) if frame.name == name and frame.type != pin.JOINT)

    def _create_configuration(self, positions):
        configuration = pin.neutral(self.model)
        for name, value in (self.other_joints | dict(zip(self.joint_names, positions, strict=True))).items():
            joint = self.model.joints[self.model.getJointId(name)]
            configuration[joint.idx_q : joint.idx_q + joint.nq] = (
                (np.cos(value), np.sin(value)) if joint.nq == 2 else value
            )
        return configuration

    def compute_transform(self, positions):
        """Return the 4 by 4 transform of `tip_link`."""
        pin.framesForwardKinematics(self.model, self.data, self._create_configuration(positions))
        return self._base.actInv(self.data.oMf[self._tip]).homogeneous

    def compute_jacobian(self, positions):
        """Return the (6, n) Jacobian of `tip_link`, in the base frame's axes."""
        configuration = self._create_configuration(positions)
        jacobian = pin.computeFrameJacobian(self.model, self.data, configuration, self._tip, pin.LOCAL_WORLD_ALIGNED)
        return np.kron(np.eye(2), self._base.rotation.T) @ jacobian.reshape(6, -1)[:, self._columns]

    def measure_distances(self, positions):
        """Return, by frozenset of two names, the distance of each moving link from non-adjacent links and obstacles."""
        configuration = self._create_configuration(positions)
        pin.computeDistances(self.model, self.data, self._geometry, self._geometry_data, configuration)
        distances = {}
        for pair, result in zip(self._pairs, self._geometry_data.distanceResults, strict=True):
            distances[pair] = min(distances.get(pair, np.inf), result.min_distance)
        return distances

    def measure_clearance(self, positions):
        """Return the smallest of `measure_distances`, which is negative for an overlap, and its two names."""
        configuration = self._create_configuration(positions)
        index = pin.computeDistances(self.model, self.data, self._geometry, self._geometry_data, configuration)
        return self._geometry_data.distanceResults[index].min_distance, sorted(self._pairs[index])

    def list_mesh_points(self, positions):
        """Return, for each mesh, its joint's index in the chain or -1, and its hull's vertices in the base frame."""
        configuration = self._create_configuration(positions)
        pin.updateGeometryPlacements(self.model, self.data, self._geometry, self._geometry_data, configuration)
        meshes = []
        for shape, placement, depth in zip(
            self._geometry.geometryObjects, self._geometry_data.oMg, self._depths, strict=True
        ):
            if isinstance(shape.geometry, coal.ConvexBase):
                transform = self._base.actInv(placement)
                meshes.append((depth - 1, shape.geometry.points() @ transform.rotation.T + transform.translation))
        return meshes

    def measure_limit_margin(self, positions):
        """Return how far every row of `positions` stays within the joint limits. Negative if one is exceeded."""
        return float(np.minimum(positions - self.lower, self.upper - positions).min())
