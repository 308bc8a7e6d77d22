"""The colours of rigkit's plots, in reports and in the viewer."""

CURVE_COLORS = ("#1f6fb2", "#e08214", "#2a9d6f", "#8e5ea2", "#7a7a7a", "#b5a000")
LIMIT_COLOR = "#c62828"
