"""Rounding sizes up to a few values, so that new data rarely needs a new compilation."""


def padded_size(rows: int) -> int:
    """The next of a few sizes: padding is cheap on short data, and costs at most an eighth on long data."""
    if rows <= 128:
        return 32 if rows <= 32 else 128
    steps_per_doubling = 2 if rows <= 4096 else 8
    grain = 2 ** ((rows - 1).bit_length() - 1) // steps_per_doubling
    return -(-rows // grain) * grain
