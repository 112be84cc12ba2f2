"""A group's `storage`, and the rules for remote addresses. Both end up in manifests, so neither may hold a secret."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from shardmix.config.base import ConfigSection, refuse
from shardmix.config.values import Text
from shardmix.storage import buckets, files
from shardmix.storage.access import SIGNED_URLS, Access

_ADDRESS = re.compile(r"(?P<scheme>\w+)://(?P<host>[^/]*)(?P<path>.*)", re.DOTALL)
_BAD_HOST = "an address must name its server as HOST or HOST:PORT, and hold no credentials"
_NO_SECRETS = (
    "an address must hold no credentials or options, since it is stored. Write it without them. Logins come from the "
    f"AWS settings, ~/.netrc and the like, and whole signed addresses from ${SIGNED_URLS}"
)


class Storage(ConfigSection):
    anonymous: bool = False
    """Looks for no credentials, and sends none. A public bucket needs this."""
    endpoint: Text | None = None
    """The server for `s3://`, `gs://` or `hf://`, such as `https://s3.example.org`."""
    region: Text | None = None
    """The region of an `s3://` bucket."""
    checksum: bool | Literal["auto"] = "auto"
    """Fetches each new remote file once more in full, so that any later copy of it is recognised. `auto` does that
    under `update: append` and `incremental`."""

    @property
    def access(self) -> Access:
        return Access(self.anonymous, self.endpoint, self.region)

    @model_validator(mode="after")
    def _plain_endpoint(self) -> Self:
        is_plain = re.fullmatch(r"https?://[^@?#\s]+", self.endpoint or "https://default")
        refuse(not is_plain, "endpoint must start with https:// or http://, and hold no credentials or options")
        return self

    def check(self, patterns: list[str]) -> None:
        """Refuse addresses that cannot be read, and settings that none of them follows."""
        for text in patterns:
            refuse_secrets(text)
            if (address := _ADDRESS.fullmatch(text)) is None:
                continue
            schemes = ", ".join(f"{scheme}://" for scheme in files.REMOTE)
            refuse(not files.is_remote(text), f"files must be on a disk or at one of {schemes}")
            refuse(not address["host"], "an address must name its bucket or server")
        if systems := [files.remote(text) for text in patterns if files.is_remote(text)]:
            for name in ("endpoint", "region"):
                is_followed = any(name in system.settings for system in systems)
                refuse(getattr(self, name) and not is_followed, f"storage.{name} does not apply to these files")


def refuse_secrets(text: str) -> None:
    """Refuse an address with a login or a query. Where files can be listed, a `?` without `name=` is a wildcard."""
    if (address := _ADDRESS.fullmatch(text)) is None:
        return
    system = files.REMOTE.get(address["scheme"])
    host = re.sub(r":\d{1,5}$", "", address["host"]) if system and system.takes_port else address["host"]
    query = r"\?[\w.%-]+=" if system and system.can_list else r"[?#]"
    refuse(re.fullmatch(r"[^@]*:[^@]*", host) and system and system.takes_port and not host.endswith("]"), _BAD_HOST)
    refuse(re.search("[@:]", re.sub(r"^\[[0-9a-f:]+\]$", "", host)) or re.search(query, text), _NO_SECRETS)


def _upload_address(text: str) -> str:
    refuse_secrets(text)
    scheme, _, place = (url := text.rstrip("/")).partition("://")
    forms = " or ".join(f"{name}://BUCKET/PREFIX" for name in buckets.WRITABLE)
    refuse(scheme not in buckets.WRITABLE or not place, f"should be {forms}. No other place can be uploaded to")
    is_odd = re.search(r"[*?#$\[{\\\x00-\x1f]", place) or {"", ".", ".."} & set(place.split("/"))
    refuse(is_odd, "should name one folder in full, without wildcards, variables, //, . or ..")
    return url


UploadAddress = Annotated[Text, AfterValidator(_upload_address)]
