"""What a host would send."""

from collections.abc import Callable
from dataclasses import dataclass

from cleanslide.fetching.transfer import Advance


@dataclass(frozen=True)
class Parcel:
    """One download."""

    name: str
    size: int | None
    get: Callable[[Advance], object]
    unpacked_size: int = 0  # An archive lies beside its contents for a while.
    passing: bool = False  # It is deleted before the next one comes.


@dataclass(frozen=True)
class Stock:
    parcels: list[Parcel]  # Those that are still needed.
    licence: str | None = None  # As the host states it.
