"""One spelling for text that looks the same."""

import re
import unicodedata

# Padding, soft hyphens, zero-width spaces and marks of direction. A joiner shows only within a word
# of an Arabic or Indic script, or between emoji.
_JOINING = "\u0600-\u0dff\u2190-\u2bff\ufe0f\U0001f000-\U0001faff"
_INVISIBLE = re.compile(
    "[\0\xad\u034f\u061c\u180e\u200b\u200e\u200f\u202a-\u202d\u2060-\u2064\u2066-\u2069\ufeff]"
    f"|(?<![{_JOINING}])[\u200c\u200d]|[\u200c\u200d](?![{_JOINING}])"
)
_SPACE = re.compile("[\xa0\u2000-\u200a\u202f\u205f]")


def clean_label(text: str) -> str:
    """Give one spelling to all labels that differ only in what cannot be seen. NaN is empty."""
    label = unicodedata.normalize("NFC", _SPACE.sub(" ", _INVISIBLE.sub("", text))).strip()
    return "" if label in ("NaN", "nan", "-nan") else label
