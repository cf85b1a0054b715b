"""An evaluation as a table, and a run as one page that needs no other file."""

import base64
import html
import io
from collections.abc import Mapping, Sequence
from typing import Any

Scores = Mapping[str, Any]

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #1b1f24 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem 1.4rem .3rem 0; text-align: left; border-bottom: 1px solid #d8dee4 }
img { max-width: 100% } pre { background: #f6f8fa; padding: 1rem; overflow-x: auto }
"""
_PLOT_COLUMNS, _PLOT_POINTS = 3, 400
_ATTACKS = {
    "none": "no attack",
    "random": "a random force of {force:g}",
    "trained": "its own attacker at a force of {force:g}",
    "fresh": "the red team at a force of {force:g}",
}


def caption(scores: Scores) -> str:
    overrides = "".join(f", {name}={value}" for name, value in scores["env_overrides"].items())
    episodes = f"{scores['episodes']:,} episodes on {scores['backend']}"
    return (
        f"{scores['task']}{overrides}: {episodes}, {_ATTACKS[scores['attack']].format_map(scores)}, with 95% intervals"
    )


def notes(scores: Scores) -> list[str]:
    """What a reader must know beside the table."""
    lines = []
    if scores["attack"] == "trained":
        lines.append("This is not robustness: a policy learns the habits of its own attacker. Use --attack fresh.")
    if scores["attack"] == "fresh":
        steps = ", ".join(f"{steps / 1e6:.3g}M" for steps in scores["attacker_steps"])
        lines.append(f"Worst attack: {scores['worst_attack']}. The new attackers trained for {steps} steps.")
    if "break_force" in scores:
        lines.append(
            f"Break force: {scores['break_force']:.3g}, the largest that 95% of episodes survive on "
            f"{scores['curve_backend']}. A stronger attacker may find less."
        )
    if "shield" in scores:
        median, high = (1e3 * seconds for seconds in scores["seconds_per_step"].values())
        lines.append(
            f"The {scores['shield']} shield has the threshold {scores['threshold']:.4g}. With the nominal controller, "
            f"a step of one robot takes {median:.2f} ms, and {high:.2f} ms at the 99th percentile."
        )
    return lines


def score_table(scores: Scores) -> list[list[str]]:
    """Rows of text, headings first."""
    controllers = {"shielded" if "shield" in scores else "policy": scores, **scores.get("baselines", {})}
    names = sorted(name for name in scores if f"{name}_interval" in scores)
    names.sort(key=lambda name: name not in ("safe_rate", "success_rate"))

    def cell(column: Scores, name: str) -> str:
        if name not in column:
            return "-"
        digits = 0 if abs(column[name]) >= 20 else 3
        return "{:.{d}f} [{:.{d}f}, {:.{d}f}]".format(column[name], *column[f"{name}_interval"], d=digits)

    rows = [[name.replace("_", " "), *(cell(column, name) for column in controllers.values())] for name in names]
    return [["", *(name.replace("_", " ") for name in controllers)], *rows]


def curve_table(scores: Scores) -> list[list[str]]:
    def row(point: Scores) -> list[str]:
        survival = "{:.3f} [{:.3f}, {:.3f}]".format(point["safe_rate"], *point["safe_rate_interval"])
        return [f"{point['force']:.3g}", survival, point["worst_attack"]]

    return [["force", "safe rate", "worst attack"], *map(row, scores["curve"])]


def draw_survival(axes: Any, scores: Scores, label: str) -> None:
    points = [(p["force"], p["safe_rate"], *p["safe_rate_interval"]) for p in scores["curve"]]
    force, rate, low, high = zip(*points, strict=True)
    (line,) = axes.plot(force, rate, marker=".", label=label)
    axes.fill_between(force, low, high, color=line.get_color(), alpha=0.2)
    axes.axvline(scores["break_force"], color=line.get_color(), linestyle=":")
    axes.set(xlabel="force", ylabel="share of episodes that survive", ylim=(-0.02, 1.02))
    axes.grid(alpha=0.3)


def _image(figure: Any, description: str) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg")
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}">'


def _curves(records: Sequence[Mapping[str, float]]) -> str:
    from matplotlib.figure import Figure  # slow to import, and `evaluate` needs only the table

    records = records[:: -(-len(records) // _PLOT_POINTS)]
    names = sorted({name for record in records for name in record} - {"steps", "rollout/episodes", "time/seconds"})
    rows = -(-len(names) // _PLOT_COLUMNS)
    figure = Figure(figsize=(3.6 * _PLOT_COLUMNS, 2.2 * rows))
    figure.subplots_adjust(left=0.07, right=0.98, top=1 - 0.15 / rows, bottom=0.22 / rows, wspace=0.3, hspace=0.7)
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, _PLOT_COLUMNS, place)
        points = [(record["steps"] / 1e6, record[name]) for record in records if name in record]
        axes.plot(*zip(*points, strict=True), linewidth=1, marker="." if len(points) < 20 else "")
        axes.set_title(name, fontsize=10, parse_math=False)
        axes.set_xlabel("million steps", fontsize=8)
        axes.tick_params(labelsize=8)
        axes.grid(alpha=0.3)
    return _image(figure, "Training curves")


def _table(rows: list[list[str]]) -> str:
    def line(row: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"

    return f"<table>{line(rows[0], 'th')}{''.join(line(row, 'td') for row in rows[1:])}</table>"


def _page(description: str, scores: Scores, rest: str) -> str:
    title = html.escape(scores["task"])
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1><p>{html.escape(description)}</p>
<h2>Evaluation</h2>
<p>{html.escape(caption(scores))}. The policy plays its mean action, at full difficulty.</p>
{_table(score_table(scores))}
{"".join(f"<p>{html.escape(note)}</p>" for note in notes(scores))}
{rest}
</html>
"""


def render(description: str, recipe: str, records: Sequence[Mapping[str, float]], scores: Scores) -> str:
    rest = f"""<h2>Training</h2>
<p>Rollouts carry exploration noise, so they score below the evaluation. Nothing on this page measures robustness,
even where training had attackers: that takes <code>evaluate --attack fresh</code>.</p>
{_curves(records) if records else "<p>No steps were taken.</p>"}
<h2>Recipe</h2><pre>{html.escape(recipe)}</pre>"""
    return _page(description, scores, rest)


def _draw_episode(figure: Any, episode: Mapping[str, Any]) -> None:
    seconds, labels = [episode["period"] * (i + 1) for i in range(len(episode["g"]))], ("g", "margin", "change")
    for axes, name in zip(figure.subplots(3, sharex=True), labels, strict=True):
        axes.plot(seconds, episode[name], linewidth=1)
        axes.axhline(0, color="black", linewidth=0.5)
        for colour, shaded in ("gold", lambda status: status == 1), ("tomato", lambda status: status > 1):
            axes.fill_between(
                seconds, 0, list(map(shaded, episode["status"])), step="pre", color=colour, alpha=0.3, linewidth=0,
                transform=axes.get_xaxis_transform(),
            )  # fmt: skip
        axes.set_ylabel({"margin": "the monitor's margin", "change": "change to the action"}.get(name, name))
    axes.set_xlabel("seconds. Yellow: the action was projected. Red: the fallback acted")


def render_evaluation(description: str, scores: Scores) -> str:
    """Of the red team, of a shield, or of both."""
    from matplotlib.figure import Figure

    rest = ""
    if "curve" in scores:
        figure = Figure(figsize=(7, 4), layout="constrained")
        draw_survival(figure.add_subplot(), scores, "")
        rest += (
            f"<h2>Survival against force</h2>{_image(figure, 'Survival against force')}{_table(curve_table(scores))}"
        )
    if "episode" in scores:
        figure = Figure(figsize=(10, 6), layout="constrained")
        _draw_episode(figure, scores["episode"])
        rest += f"<h2>One episode</h2>{_image(figure, 'One episode')}"
    return _page(description, scores, rest)
