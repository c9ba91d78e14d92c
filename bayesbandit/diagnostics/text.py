"""Arms and numbers in words. A label is always text, never markup or a control code."""

from collections.abc import Sequence

import numpy as np

from bayesbandit.numerics.arrays import Numeric

NAMED = 3  # a longer list within a sentence is not read
LONGEST = 28  # characters of a label that fit beside a plot


def coordinates(labels: Sequence[str | int]) -> list[str | int]:
    """Return labels of one type, as xarray needs them: if any is text, all are."""
    if len({isinstance(label, str) for label in labels}) == 1:
        return list(labels)
    distinct = len(set(map(str, labels))) == len(labels)
    return list(map(str if distinct else repr, labels))


def printable(text: object) -> str:
    """Spell out the characters that have no glyph."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def short(label: object) -> str:
    """Return a label for a plot. Its middle goes, since labels often differ only at the end."""
    text, half = printable(label), LONGEST // 2
    return text if len(text) <= LONGEST else f"{text[: half - 1]}…{text[-half:]}"


def listed(labels: Sequence[str | int]) -> str:
    """Name some arms within a sentence."""
    names = [repr(label) for label in labels[:NAMED]]
    if len(labels) > NAMED:
        names.append(f"{len(labels) - NAMED:,} more")
    return f"arm {names[0]}" if len(names) == 1 else f"arms {', '.join(names[:-1])} and {names[-1]}"


def numbers(*values: Numeric) -> list[str]:
    """Write numbers with three digits, or with as many more as tell them apart."""
    finite = np.unique([value for value in values if np.isfinite(value)])
    digits = 3
    if len(finite) > 1:
        digits = int(np.clip(np.log10(abs(finite).max() / np.ptp(finite)) + 3, 3, 15))
    return [f"{float(f'{value:.{digits}g}'):.15g}" for value in values]
