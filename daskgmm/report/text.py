"""Users' text and numbers, made fit to show. It imports nothing heavy."""

import math
from collections.abc import Sequence

from daskgmm.text import listing, printable


def shortened(text: object, width: int) -> str:
    """Cut in the middle, since long names tend to differ at one end."""
    whole = printable(text)
    return whole if len(whole) <= width else f"{whole[: width // 2]}…{whole[width // 2 - width + 1 :]}"


def percent(share: float) -> str:
    """A rare component's weight is never rounded to nothing."""
    return f"{share:.1%}" if share >= 0.001 or share == 0 else f"{100 * share:.2g}%"


def to_scale(value: float, scale: float) -> str:
    """`value`, as finely as three digits of `scale`."""
    if not (math.isfinite(value) and 0 < scale < math.inf):
        return f"{value:.6g}"
    place = math.floor(math.log10(max(scale, abs(value) * 1e-10))) - 2
    if -8 < place < 7 and abs(value) < 1e13:
        return f"{value:z,.{max(-place, 0)}f}"
    return f"{value:.{max(math.floor(math.log10(abs(value) or scale)) - place + 1, 1)}g}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.{2 if seconds < 1 else 1 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def speed(rows: float, seconds: float) -> str:
    rate = rows / max(seconds, 1e-9)
    return f"{rate / 1e6:,.1f}M rows/s" if rate >= 1e6 else f"{rate:,.0f} rows/s"


def listed(items: Sequence[object], most: int) -> str:
    return listing((shortened(item, 60) for item in items), most)
