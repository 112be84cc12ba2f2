"""How this process reaches each bucket or server: the groups' `storage` settings, and signatures from the environment.

The settings hold no secret, and travel to jobs in their specs. A signature never leaves the process that uses it.
"""

import os
from collections.abc import Mapping
from typing import NamedTuple

SIGNED_URLS = "SHARDMIX_SIGNED_URLS"


class Access(NamedTuple):
    anonymous: bool = False
    endpoint: str | None = None
    region: str | None = None


_by_origin: dict[str, Access] = {}


def origin(path: str) -> str:
    """The bucket, the server or the hub's repository of an address."""
    scheme, _, rest = path.partition("://")
    names = rest.split("/")
    depth = 1 if scheme != "hf" else 3 if names[0] in ("datasets", "models", "spaces") else 2
    return f"{scheme}://{'/'.join(names[:depth])}"


def configure(by_origin: Mapping[str, Access]) -> None:
    _by_origin.update(by_origin)


def configured() -> dict[str, Access]:
    return dict(_by_origin)


def of(path: str) -> Access:
    return _by_origin.get(origin(path), Access())


def signed(path: str) -> str:
    """The address with the query that the environment has for it, or else for the nearest folder above it."""
    pairs = (url.partition("?") for url in os.environ.get(SIGNED_URLS, "").split())
    queries = {place.rstrip("/"): query for place, _, query in pairs if query}
    covering = [place for place in queries if f"{path}/".startswith(f"{place}/")]
    return f"{path}?{queries[max(covering, key=len)]}" if covering else path
