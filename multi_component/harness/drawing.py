"""The frame and the plots that the reports share. Titles and labels are escaped."""

import html
import io
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Labels are the user's text, never TeX. The salt makes equal runs give equal pages.
_PLOT_STYLE: Any = {
    "text.parse_math": False,
    "date.converter": "concise",
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_UNBROKEN = 24  # Characters in a cell. A number is never split over two lines.
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 72rem; margin: 2rem auto;
  padding: 0 1rem }}
main {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(min(28rem, 100%), 1fr));
  gap: 1rem 2rem }}
figure {{ margin: 0 }} figcaption {{ font-weight: 600 }} svg {{ width: 100%; height: 17rem }}
table {{ margin-bottom: 1.5rem }} th {{ text-align: left; font-weight: 400; color: #555;
  padding-right: 2rem }} td {{ padding-right: 1rem }}
 pre, figure {{ overflow-x: auto }}
.groups tr:first-child {{ font-weight: 600 }}
.list {{ border-collapse: collapse; margin-top: .4rem; font-size: 14px }} .list th {{
  padding-right: 1rem }} .list td {{ border-top: 1px solid #eee; white-space: nowrap }}
.list td.long {{ white-space: normal; overflow-wrap: anywhere }}
.bar {{ background: linear-gradient(#cfe2f1, #cfe2f1) no-repeat left; min-width: 5rem }}
.lead {{ border-left: 6px solid #d9a400; padding: .1rem 1rem; margin-bottom: 1.5rem }}
h2 {{ font-size: 1.1rem; margin-top: 2rem }} .lead strong {{ font-size: 1.2rem }}
.lead p, .lead ul {{ margin: .3rem 0 }} .lead ul {{ color: #555; font-size: 14px }}
.ship {{ border-color: #2a8a4a }} .keep {{ border-color: #b33 }}
.heat {{ font-size: 11px; border-spacing: 1px }} .heat th, .heat td {{ padding: 1px 4px;
  text-align: right }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


def page(title: str, body: str) -> str:
    """A self-contained page around `body`, which is HTML."""
    return _PAGE.format(title=html.escape(title), body=body)


def captioned(title: str, body: str) -> str:
    return f"<figure><figcaption>{html.escape(title)}</figcaption>{body}</figure>"


def table(header: Sequence[str], rows: Sequence[Sequence[Any]], if_empty: str = "") -> str:
    """A cell is text, or else a share from 0 to 1, which gets a bar."""

    def cell(value: Any) -> str:
        if isinstance(value, str):
            start = '<td class="long">' if len(value) > _UNBROKEN else "<td>"
            return f"{start}{html.escape(value)}</td>"
        return f'<td class="bar" style="background-size: {min(value, 1):.1%} 70%">{value:.1%}</td>'

    lines = ["".join(f"<th>{html.escape(name)}</th>" for name in header)]
    lines += ["".join(map(cell, row)) for row in rows]
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<table class="list">{body}</table>' if rows else f"<p>{html.escape(if_empty)}</p>"


def plot(
    title: str, draw: Callable[["Axes"], dict[str, Any]], unit: str | None = "environment steps"
) -> str:
    """A figure over `unit`, or over dates if None. `draw` returns the legend: `{label: artist}`."""
    import matplotlib  # It takes half a second, which a command that draws nothing is spared.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    text = io.StringIO()
    with matplotlib.rc_context(_PLOT_STYLE):
        figure = Figure(figsize=(6.4, 3.4))
        figure.subplots_adjust(left=0.11, right=0.76, bottom=0.15, top=0.95)
        axes = figure.subplots()
        if legend := draw(axes):
            axes.legend(
                legend.values(), legend, loc="upper left", bbox_to_anchor=(1, 1), frameon=False
            )
        if unit:
            axes.set_xlabel(unit)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.savefig(text, format="svg", metadata=_NO_METADATA, bbox_inches="tight")
    return captioned(title, text.getvalue()[text.getvalue().index("<svg") :])
