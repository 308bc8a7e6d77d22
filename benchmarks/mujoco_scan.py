"""The peer for the simulator: a UR3-sized arm in MuJoCo that presses on soft contact under a Python law."""

import time

import mujoco
import numpy as np

RATE = 125
SUBSTEPS = 4
FORCE = 10.0
DAMPING = 333.0
START = [0.0, -1.45, 1.45, -1.5708, -1.5708, 0.0]
MODEL = """
<mujoco>
  <compiler angle="radian"/>
  <option timestep="0.002" integrator="implicitfast"/>
  <default>
    <joint armature="0.1" axis="0 1 0"/>
    <geom type="capsule" size="0.03" contype="0" conaffinity="0"/>
    <position kp="5000" kv="100"/>
  </default>
  <worldbody>
    <geom name="body" type="ellipsoid" size="0.19 0.14 0.1" pos="0.33 0.112 0" contype="1" conaffinity="1"/>
    <body pos="0 0 0.152" gravcomp="1"><joint name="1" axis="0 0 1"/><geom fromto="0 0 0 0 0.12 0"/>
     <body pos="0 0.12 0" gravcomp="1"><joint name="2"/><geom fromto="0 0 0 0.244 0 0"/>
      <body pos="0.244 -0.093 0" gravcomp="1"><joint name="3"/><geom fromto="0 0 0 0.213 0 0"/>
       <body pos="0.213 0 0" gravcomp="1"><joint name="4"/><geom fromto="0 0 0 0 0.085 0"/>
        <body pos="0 0.085 0" gravcomp="1"><joint name="5" axis="0 0 -1"/><geom fromto="0 0 0 0 0 -0.085"/>
         <body pos="0 0 -0.085" gravcomp="1"><joint name="6"/><geom fromto="0 0 0 0 0.082 0"/>
          <body name="probe" pos="0 0.082 0" gravcomp="1"><site name="wrist"/><site name="tip" pos="0 0.1875 0"/>
           <geom fromto="0 0.02 0 0 0.1755 0" size="0.012" mass="0.35" contype="1" priority="1"
                 friction="0.05" solref="-2000 -30"/>
    </body></body></body></body></body></body></body>
  </worldbody>
  <actuator>
    <position joint="1"/><position joint="2"/><position joint="3"/>
    <position joint="4"/><position joint="5"/><position joint="6"/>
  </actuator>
  <sensor><force site="wrist"/><torque site="wrist"/></sensor>
</mujoco>
"""


def measure_real_time_factor(duration: float) -> float:
    """Simulate `duration` seconds, and return the simulated time divided by the wall time."""
    model = mujoco.MjModel.from_xml_string(MODEL)
    data = mujoco.MjData(model)
    data.qpos[:] = data.ctrl[:] = START
    mujoco.mj_forward(model, data)
    tip = model.site("tip").id
    jacobian = np.zeros((6, 6))
    twist = np.zeros(6)
    forces = []
    force_bias = data.sensordata[1]
    start = time.perf_counter()
    for _ in range(round(duration * RATE)):
        force = data.sensordata[1] - force_bias
        twist[2] = (force - FORCE) / DAMPING
        mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], tip)
        data.ctrl += np.linalg.solve(jacobian, twist) / RATE
        mujoco.mj_step(model, data, SUBSTEPS)
        forces.append(force)
    elapsed = time.perf_counter() - start
    mean_force = np.mean(forces[len(forces) // 2 :])
    assert abs(mean_force - FORCE) < 0.5, f"the peer holds {mean_force:.2f} N"
    return duration / elapsed
