"""Text and tables for a terminal."""

import unicodedata
from collections.abc import Sequence

# Controls, line separators and the marks that reorder text could move or recolour other output.
_UNSAFE_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
_UNSAFE_DIRECTIONS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def escape_controls(text: str) -> str:
    """Spell out the characters that a terminal would obey instead of showing."""
    return "".join(
        ascii(c)[1:-1]
        if unicodedata.category(c) in _UNSAFE_CATEGORIES
        or unicodedata.bidirectional(c) in _UNSAFE_DIRECTIONS
        else c
        for c in text
    )


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align rows of text: the first column to the left, the others to the right."""
    cells = [[escape_controls(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, i: int) -> str:
        space = " " * (widths[i] - _width(cell))
        return space + cell if i else cell + space

    return ["  ".join(padded(cell, i) for i, cell in enumerate(row)) for row in cells]


def show(*paragraphs: Sequence[str]) -> None:
    """Print groups of lines, with an empty line between them."""
    print("\n\n".join("\n".join(map(escape_controls, lines)) for lines in paragraphs))


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.category(c) in ("Mn", "Cf") for c in text)
