"""HTML in which every string is text, unless it is marked as markup."""

import base64
import html
import io
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

from matplotlib.figure import Figure

from atomnn.base.files import PathLike, replacing


class Html(str):
    """Markup that the package has made."""


def tag(name: str, *children: str, **attributes: str) -> Html:
    """An element. Children that are not `Html` are escaped."""
    inside = "".join(child if isinstance(child, Html) else html.escape(child) for child in children)
    start = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{start}>" + ("" if name == "img" else f"{inside}</{name}>") + "\n")


def table(heads: Sequence[str], rows: Sequence[Sequence[Any]]) -> Html:
    """Numbers stand to the right. A column of nothing but None and empty strings is left out."""
    columns = [k for k in range(len(heads)) if any(row[k] not in (None, "") for row in rows)]
    kinds = {k: "text" if any(isinstance(row[k], str) for row in rows) else "number" for k in columns}

    def line(name: str, cells: Sequence[Any]) -> Html:
        return tag("tr", *(tag(name, _cell(cells[k]), class_=kind) for k, kind in kinds.items()))

    return tag("table", line("th", heads), *(line("td", row) for row in rows))


def _cell(value: Any) -> str:
    return "–" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


def figure(title: str, drawing: Figure, caption: str) -> Iterator[Html]:
    """A section with a picture. As a PNG, its size does not depend on the number of points."""
    image = io.BytesIO()
    drawing.savefig(image, format="png", dpi=120, metadata={"Software": None})
    source = "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
    yield tag("h2", title)
    yield tag("figure", tag("img", src=source, alt=title), tag("figcaption", caption))


def write_page(path: PathLike, title: str, body: Sequence[Html]) -> None:
    """One file, which has no script and loads nothing."""
    style = Html(files("atomnn.report").joinpath("style.css").read_text(encoding="utf-8"))
    head = Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">')
    page = tag("html", tag("head", head, tag("title", f"atomnn: {title}"), tag("style", style)), tag("body", *body))
    with replacing(path) as temporary:
        temporary.write_text(f"<!DOCTYPE html>\n{page}", encoding="utf-8", errors="backslashreplace")
