"""One seed gives separate random streams for separate purposes."""

import numbers
import secrets
import zlib

import numpy as np

from credent.errors import CredentError


def resolve_seed(seed: int | np.random.Generator | None) -> int:
    if seed is None:
        return secrets.randbits(63)
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**63))
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise CredentError(f"A seed must be a whole number from 0 up, or None, but it is {seed!r}.")
    return int(seed)


def seed_sequence(seed: int | np.random.Generator | None, purpose: str) -> np.random.SeedSequence:
    return np.random.SeedSequence(resolve_seed(seed), spawn_key=(zlib.crc32(purpose.encode()),))
