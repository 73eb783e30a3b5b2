"""Rows grouped by their pattern of gaps, since rows that share one share its conditional covariances."""

import numpy as np

_LONGEST_RUN = 256  # A run's mass is summed in the precision of the rows.
_PROBED_ROWS = 32
_SHORT_BLOCK = 2048  # rows, beside whose sweep even a probe costs several percent


def mostly_incomplete(rows: np.ndarray) -> bool:
    """Whether so few of a sample of the rows are complete that a faster sweep of those would not repay trying all."""
    if len(rows) < _SHORT_BLOCK:
        return False
    missing = np.isnan(rows[:: len(rows) // _PROBED_ROWS])
    return bool(np.count_nonzero(missing) and missing.any(1).mean() > 0.75)


def pattern_keys(missing: np.ndarray) -> np.ndarray:
    """One sortable value a row, equal where the patterns are."""
    n_rows, n_features = missing.shape
    bits = max(16, 1 << (n_features - 1).bit_length()) if n_features <= 64 else -(-n_features // 8) * 8
    padded = np.zeros((n_rows, bits), bool)
    padded[:, :n_features] = missing
    return np.packbits(padded).view(f"u{bits // 8}" if n_features <= 64 else f"V{bits // 8}")


def sort_by_pattern(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order for the rows, and their counts of gaps in that order.

    It goes by the count first, so that the processor can predict the length of the kernel's short loops.
    """
    keys = pattern_keys(np.isnan(rows))
    words = keys[:, None].view(keys.dtype if keys.dtype.kind == "u" else np.uint8)
    counts = np.bitwise_count(words).sum(1, np.min_scalar_type(rows.shape[1]))  # Narrow integers sort by radix.
    order = np.lexsort((keys, counts))
    return order, counts.take(order)


def run_openings(rows: np.ndarray) -> np.ndarray:
    """(n + 1,), true where a run of rows with one pattern starts, and after the last row."""
    keys, opens = pattern_keys(np.isnan(rows)), np.ones(len(rows) + 1, bool)
    opens[1:-1] = keys[1:] != keys[:-1]
    opens[::_LONGEST_RUN] = True
    return opens
