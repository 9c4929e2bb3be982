"""Lays rows of text out as a table for a terminal. Rich's tables would take a millisecond a row."""

from collections.abc import Container, Iterable, Sequence

from thinghistory.core.messages import printable


def text_table(
    rows: Iterable[Sequence[str | None]], right: Container[int] = (), least: Sequence[int] = ()
) -> str:
    """Returns a line for each row, with control codes escaped.

    The columns at the positions `right` are aligned right. `least` gives the first ones a least width.
    """
    from rich.cells import cell_len

    columns = []
    for place, column in enumerate(zip(*rows, strict=True)):
        texts = [text if text.isprintable() else printable(text) for text in (each or "" for each in column)]
        widths = [len(text) if text.isascii() else cell_len(text) for text in texts]
        widest = max([*widths, *least[place : place + 1]])
        pads = zip(texts, (" " * (widest - width) for width in widths), strict=True)
        columns.append([pad + text if place in right else text + pad for text, pad in pads])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))
