"""Matplotlib figures, for the screen and for a paper."""

from pathlib import Path
from typing import Any

from pfl._io.atomic import replacing

BLUE, ORANGE, GREEN, GREY = "#2b6cb0", "#dd6b20", "#2f855a", "#8a93a3"


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure  # not pyplot, which would pick a backend for the user

    return Figure((width, height), dpi=120, layout="constrained")


def save_figure(figure: Any, path: Path, pdf: bool = True) -> None:
    """Writes the PNG `path`, and the same as a PDF beside it."""
    import matplotlib

    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as partial:
        figure.savefig(partial)
    if pdf:
        figure.set_layout_engine("none")  # it is laid out by now
        # Many venues refuse Matplotlib's default, Type 3 fonts.
        with matplotlib.rc_context({"pdf.fonttype": 42}), replacing(path.with_suffix(".pdf")) as to:
            figure.savefig(to, metadata={"CreationDate": None})


def plain(text: object) -> str:
    """A user's text, which Matplotlib must not read as mathematics, or hide from a legend."""
    shown = " ".join(str(text).split()).replace("$", r"\$")
    return " " + shown if shown.startswith("_") else shown
