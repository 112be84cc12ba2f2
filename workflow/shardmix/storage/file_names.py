"""File names as text. A name on a disk is bytes, and need not be UTF-8."""


def as_text(name: str) -> str:
    r"""The name as a column or a page can hold it. A byte that is not UTF-8 is spelled out, as in `caf\xe9.csv`."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
