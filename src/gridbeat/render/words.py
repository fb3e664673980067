"""Numbers and names as every view shows them."""

import math
from collections.abc import Sequence


def printable(text: str) -> str:
    """A name from a user's file, with escapes in place of the characters that would steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shortened(name: str, width: int) -> str:
    """Exporters put what tells layers apart at either end of a long name."""
    return _cut(printable(name), width, width // 2)


def told_apart(names: Sequence[str], width: int) -> list[str]:
    """Shortened at the place that leaves the most of them different, as near the middle as can be."""
    texts, best = list(map(printable, names)), list[str]()
    for tail in sorted(range(1, width - 1), key=lambda tail: abs(tail - width // 2)):
        best = max(best, [_cut(text, width, tail) for text in texts], key=lambda cut: len(set(cut)))
        if len(set(best)) == len(set(texts)):
            break
    return best


def _cut(text: str, width: int, tail: int) -> str:
    return text if len(text) <= width else f"{text[: width - tail - 1]}…{text[-tail:]}"


def figure(value: float, digits: int = 3) -> str:
    """Significant digits, and every digit before the point."""
    if isinstance(value, int) or not value:
        return f"{value:,.0f}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def distinct(values: Sequence[float]) -> list[str]:
    """With as many digits as it takes to tell different values apart, up to nine."""
    different = {float(f"{value:.9g}") for value in values}
    digits = next((n for n in range(3, 9) if len({figure(each, n) for each in different}) == len(different)), 9)
    return [figure(float(value), digits) for value in values]


def compact(value: float) -> str:
    """At most five characters: 950, 12.3k, 4.5M."""
    if value < 999.5:
        return f"{value:.0f}"
    power = next((power for power in range(1, 6) if value < 999.5 * 1000**power), 6)
    return f"{value / 1000**power:.3g}{'kMGTPE'[power - 1]}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(cycles: float, clock_mhz: float) -> str:
    microseconds = cycles / clock_mhz
    unit, size = ("s", 1e6) if microseconds >= 1e6 else ("ms", 1e3) if microseconds >= 1e3 else ("us", 1)
    return f"{figure(microseconds / size)} {unit}"


def size(count: float) -> str:
    """Of bytes, in powers of a thousand as DRAM's rates are."""
    power = next((power for power in range(5) if count < 999.5 * 1000**power), 5)
    return f"{figure(count / 1000**power)} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def shares(parts: dict[str, float], most: int = 4) -> str:
    """The largest parts of a whole: "dram 61%, buffer 20%"."""
    total = sum(parts.values())
    largest = sorted((part for part in parts if parts[part]), key=parts.__getitem__, reverse=True)[:most]
    return ", ".join(f"{part.replace('_', ' ')} {parts[part] / total:.0%}" for part in largest)
