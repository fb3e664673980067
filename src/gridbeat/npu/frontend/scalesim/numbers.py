"""Sizes as people and spreadsheets write them."""

import re

# 1.000 and the 024 of 1,024 come from thousands separators, so they do not match.
_WHOLE = re.compile(r"\+?(?!0[0-9]{2}$)([0-9]{1,15})(\.00?)?")


def whole_number(text: str) -> int | None:
    match = _WHOLE.fullmatch(text)
    return int(match[1]) if match else None
