"""Draws a located scene beside its fit."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle

from rigkit import Attachment
from rigkit.kit.charts import draw_legend, render_chart
from rigkit_devices.scattering.arrays import ComplexArray
from rigkit_plugins.scattering.problem import Problem, rotate_scene
from rigkit_plugins.scattering.sampling import compute_indicator
from rigkit_plugins.scattering.solution import Solution


def draw_solution(problem: Problem, values: ComplexArray, solution: Solution, rotation: float) -> Attachment:
    """Return a plot of the discs beside the fit to `values`. `rotation` (radians) restores the input's axes."""
    layout = problem.layout

    def draw_scene(axes: Axes) -> None:
        grid, intensities = compute_indicator(problem, values)
        grid = grid * np.exp(1j * rotation)
        axes.pcolormesh(grid.real, grid.imag, intensities**2, cmap="Greys", vmax=1.8, shading="gouraud")
        axes.add_patch(Circle((0, 0), problem.extent, fill=False, color="grey", linestyle=":"))
        for index, discs in enumerate([solution.scene, *(scene for scene, _ in solution.alternatives[:3])]):
            style: dict[str, Any] = {"color": "C1", "linestyle": "--"} if index else {"color": "C0", "linewidth": 2}
            for x, y, radius in rotate_scene(discs, rotation):
                axes.add_patch(Circle((x, y), radius, fill=False, **style))
        tail, head = (-problem.extent * fraction * np.exp(1j * rotation) for fraction in (1.2, 0.95))
        axes.annotate("", (head.real, head.imag), (tail.real, tail.imag), arrowprops={"arrowstyle": "->"})
        limits = -1.25 * problem.extent, 1.25 * problem.extent
        title = "Discs, over direct sampling" + " (rivals dashed)" * bool(solution.alternatives)
        axes.set(xlim=limits, ylim=limits, aspect="equal", xlabel="x", ylabel="y", title=title)
        axes.grid(False)

    def draw_fit(axes: Axes) -> None:
        is_first_source = layout.sources[1] == 0
        degrees = np.degrees(layout.angles[is_first_source])
        degrees = (degrees + 180) % 360 - 180
        order = degrees.argsort()
        for colour, name, get_component in (("C0", "real", np.real), ("C1", "imaginary", np.imag)):
            axes.plot(degrees, get_component(values[is_first_source]), "o", color=colour, markersize=3, label=name)
            axes.plot(degrees[order], get_component(solution.field[is_first_source])[order], color=colour, label="fit")
        verdict = "not reliable" if solution.doubt else "reliable"
        axes.set_xlabel(f"degrees from the wave (residual {solution.residual:.1%}: {verdict})")
        draw_legend(axes)

    def draw_panels(left: Axes, right: Axes) -> None:
        draw_scene(left)
        draw_fit(right)

    return Attachment(".png", lambda path: path.write_bytes(render_chart(draw_panels, 10, 2, height=4.6)))
