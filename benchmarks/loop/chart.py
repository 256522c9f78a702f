"""Draws the comparison."""

import matplotlib

matplotlib.use("Agg")
from matplotlib import pyplot


def draw(table, units, path):
    figure, panels = pyplot.subplots(1, len(table), figsize=(2.6 * len(table), 2.6), sharey=True, squeeze=False)
    for panel, (scenario, measured) in zip(panels[0], table.items(), strict=True):
        row = {library: measured.get(library, 0) for library in next(iter(table.values()))}
        colours = ["#2563eb" if library == "ours" else "#9ca3af" for library in row]
        bars = panel.barh(
            [name.replace("ours", "agent-core").replace("_", " ") for name in row], row.values(), color=colours
        )
        panel.bar_label(
            bars,
            [f"{value:,.{0 if value >= 100 else 1}f}" if value else "" for value in row.values()],
            padding=3,
            fontsize=8,
        )
        panel.set(title=f"{scenario}\n{units[scenario]}", xticks=[], xlim=(0, 1.3 * max(row.values())))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0][0].invert_yaxis()
    figure.savefig(path, bbox_inches="tight", dpi=110)
