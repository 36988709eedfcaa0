"""Whether a block of delimited text is a plain grid, at a fraction of the cost of parsing it.

Polars fills short rows with nulls and, when it skips columns, cuts long rows and may swallow the
rows after a stray quote. So every row's shape is checked first. Each kind of byte becomes one bit
for each byte of text, and 64 bytes are then handled by each operation.
"""

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.uint64]

_NEWLINE, _RETURN, _QUOTE = b'\n\r"'


def grid_rows(block: bytes, separator: str, width: int) -> int | None:
    r"""The number of rows, if each has ``width`` cells, some content and well-placed quotes.

    None means that the block needs a closer look. It must end with a newline.

    Examples
    --------
    >>> grid_rows(b'a,1\n"b,c",2\n', ",", 2), grid_rows(b"a,1,2\nb\n", ",", 2)
    (2, None)
    """
    text = np.frombuffer(block, np.uint8)
    ends, gaps = _bits(text == _NEWLINE), _bits(text == ord(separator))
    if _QUOTE in block:
        quotes = _bits(text == _QUOTE)
        quoted = _odd_so_far(quotes)
        edges = ends | gaps | quotes
        strays = quotes & quoted & ~_after(edges)
        trailers = _after(quotes & ~quoted, first=0) & ~(edges | _bits(text == _RETURN))
        if quoted[-1] >> 63 or strays.any() or trailers.any():
            return None
        ends, gaps = ends & ~quoted, gaps & ~quoted
    rows = _count(ends)
    if _count(gaps) != rows * (width - 1) or not _evenly_shared(gaps, ends, width - 1):
        return None
    return None if _has_blank_row(_bits(text <= _QUOTE) | gaps, ends) else rows


def _evenly_shared(gaps: Bits, ends: Bits, each: int) -> bool:
    """Whether every row has ``each`` gaps, given that they have that many on average.

    A binary counter, one digit at a time, adds 1 at a gap and ``-each`` at a row's end, where it
    must read zero. It wraps above ``each``, so no row passes with too few, and hence none has more.
    """
    carry = gaps
    for digit in range(each.bit_length()):
        added = ends if -each >> digit & 1 else np.uint64(0)
        flips = carry ^ added
        counter = _odd_so_far(flips)
        if (counter & ends).any():
            return False
        carry = (carry & added) | (flips & ~counter)
    return True


def _has_blank_row(blanks: Bits, ends: Bits) -> bool:
    # Adding 1 at a row's start carries through its blanks, and lands on the first thing after them.
    blanks = blanks & ~ends
    landed = blanks + _after(ends)
    overflowed = (landed < blanks)[:-1]
    landed[1:] += overflowed
    return bool((landed & ends).any() or (overflowed & (landed[1:] == 0)).any())


def _bits(mask: NDArray[np.bool_]) -> Bits:
    packed = np.packbits(mask, bitorder="little")
    return np.concatenate([packed, np.zeros(-len(packed) % 8, np.uint8)]).view("<u8")


def _count(bits: Bits) -> int:
    return int(np.bitwise_count(bits).sum())


def _after(bits: Bits, first: int = 1) -> Bits:
    """The positions that follow those in ``bits``, with ``first`` at the very start."""
    moved: Bits = bits << np.uint64(1)
    moved[1:] |= bits[:-1] >> 63
    moved[0] |= first
    return moved


def _odd_so_far(bits: Bits) -> Bits:
    """The positions up to and including which an odd number of ``bits`` are set."""
    odd = bits.copy()
    for step in (1, 2, 4, 8, 16, 32):
        odd ^= odd << step
    odd[1:] ^= -np.bitwise_xor.accumulate(odd[:-1] >> 63)
    return odd
