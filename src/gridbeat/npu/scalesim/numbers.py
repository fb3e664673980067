"""Sizes as people and spreadsheets write them."""

import re

# Three zeros after a point could be a thousands separator, so they do not match.
_WHOLE = re.compile(r"\+?([0-9]{1,15})(\.00?)?")


def whole_number(text: str) -> int | None:
    match = _WHOLE.fullmatch(text)
    return int(match[1]) if match else None
