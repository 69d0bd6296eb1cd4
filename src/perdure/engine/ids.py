"""Run IDs, versions and leases: values that must not repeat, and need not be secret."""

import random

from perdure.core.time import MILLISECOND, Instant


class Ids:
    def __init__(self, seed: int | None = None) -> None:
        self._bits = random.Random(seed).getrandbits

    def nonce(self) -> int:
        """A positive 63-bit number."""
        return self._bits(62) + 1

    def uuid(self, now: Instant) -> str:
        """A UUID of version 7, which begins with its time, so new rows land side by side."""
        number = (now // MILLISECOND) << 80 | 7 << 76 | self._bits(12) << 64 | 2 << 62
        text = f"{number | self._bits(62):032x}"
        return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"
