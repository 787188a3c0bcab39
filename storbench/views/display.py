"""The entry point to the views. Each is imported on use, since some need large libraries."""

import os
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from storbench.results.display import Displayed
from storbench.views.document import Document
from storbench.views.markup import notebook_html
from storbench.views.terminal import plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


def document_of(subject: Displayed) -> Document:
    document: Document = resolve_name(f"storbench.views.{subject.view}:document")(subject)
    return document


def as_text(subject: Displayed) -> str:
    return plain_text(document_of(subject))


def as_html(subject: Displayed) -> str:
    return notebook_html(document_of(subject))


def as_frame(subject: Displayed, *options: Any) -> "DataFrame":
    from storbench.views import frames

    return frames.frame(frames.RECORDS[subject.view](subject, *options))


def as_table(columns: dict[str, Any]) -> "DataFrame":
    from storbench.views import frames

    return frames.frame_around(columns)


def write_csv(subject: Any, path: str | os.PathLike[str], *options: Any) -> None:
    from storbench.views import frames

    frames.save_csv(frames.RECORDS[subject.view](subject, *options), path, [subject])


def plot(subject: Displayed, *options: Any) -> "Axes":
    axes: Axes = resolve_name(f"storbench.views.plots:plot_{subject.view}")(subject, *options)
    return axes
