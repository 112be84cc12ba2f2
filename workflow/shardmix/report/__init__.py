"""What comes with a version for people to read: the report, its plots, the statistics and the dataset card.

The publish job asks `drift` and `findings` for warnings, and then `files` for the text of each file. `plots` chooses
the plots, which are records of `chart`. Only `drawing` and the modules that it imports use matplotlib.
"""

from functools import cache

import jinja2

from shardmix import units
from shardmix.report.epochs import cap_note, epochs_text


def as_ascii(markup: str) -> str:
    """HTML or SVG with references for other letters. One emoji would make Python keep it at four bytes a letter."""
    return markup.encode("ascii", "xmlcharrefreplace").decode()


@cache
def templates() -> jinja2.Environment:
    """The templates of this folder. Those for HTML escape every value."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(size=units.size, duration=units.duration, number="{:,}".format, count=units.count)
    environment.filters.update(amount=units.amount, epochs=epochs_text, cap_note=cap_note)
    return environment
