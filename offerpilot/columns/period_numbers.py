"""Numbers that spell a date in an order other than time's, such as 42020 for a fourth quarter."""

import numpy as np

from offerpilot.columns.cells import Floats

YEARS = range(1900, 2100)
SHORT_YEARS = range(13, 50)  # Lower, they could be the months of a year that comes first.
MAX_DIGITS = 8


def misorders(values: Floats) -> bool:
    """Whether the distinct values all look like dates that their size as numbers would put out of order."""
    if len(values) < 2 or values.min() <= 0 or values.max() >= 10**MAX_DIGITS:
        return False
    if (whole := _whole(values)) is not None:
        return _year_last(whole) or _short_year_last(whole) or _unpadded(whole)
    if (hundredths := _whole(values * 100)) is not None:
        after_point = set(hundredths % 100)
        # 2020.1 may be January or October, and 2020.11 sorts before 2020.2.
        unpadded = _within(hundredths // 100, YEARS) and min(after_point) >= 10 and {11, 20} <= after_point
        if unpadded or _short_year_last(hundredths):
            return True
    digits = _whole(values * 10_000)  # 12.2020
    return digits is not None and _year_last(digits)


def _whole(values: Floats) -> np.ndarray | None:
    rounded = np.round(values)
    return rounded.astype(np.int64) if np.allclose(values, rounded, rtol=0, atol=1e-4) else None


def _within(values: np.ndarray, span: range) -> bool:
    return bool(values.min() in span and values.max() in span)


def _order_differs(periods: np.ndarray, years: np.ndarray) -> bool:
    """Within one year a period's number is in order, unless it is both a day and a month."""
    return bool(np.ptp(periods) > 0 and (np.ptp(years) > 0 or periods.max() > 100))


def _year_last(values: np.ndarray) -> bool:
    periods, years = np.divmod(values, 10_000)
    return _within(years, YEARS) and _order_differs(periods, years)


def _short_year_last(values: np.ndarray) -> bool:
    """Such as 1220 and 0121. A count that passes a hundred has other endings, such as 00 or 99."""
    periods, years = np.divmod(values, 100)
    consecutive = np.ptp(years) < len(np.unique(years))
    year_first = _within(periods, YEARS) or periods.max() >= 10_000
    return _within(years, SHORT_YEARS) and consecutive and not year_first and _order_differs(periods, years)


def _unpadded(values: np.ndarray) -> bool:
    """Such as 202012 and 20211."""
    short = values < 100_000
    years = np.where(short, values // 10, values // 100)
    return _within(years, YEARS) and bool((np.diff(years[np.argsort(values)]) < 0).any())
