"""The file system of `hf://` paths, through huggingface_hub. The token is the one that the library finds.

A file is read from the commit in which it was looked up, and its fingerprint is the hub's hash of its content.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shardmix.errors import InputError, require
from shardmix.storage import access, web
from shardmix.storage.file_system import FileStatus
from shardmix.storage.remote import RemoteFileSystem, RemoteObject, absent
from shardmix.storage.retries import RemoteError

_ADVICE = "Check the repository's name. A private or gated one needs `hf auth login` or $HF_TOKEN."


class HubFileSystem(RemoteFileSystem):
    settings = ("anonymous", "endpoint")

    def look_up(self, path: str) -> RemoteObject:
        hub, place, given = _library(), _parse(path), access.of(path)
        if not place.path_in_repo:
            raise absent(path)
        token = False if given.anonymous else None

        def url(revision: str | None) -> str:
            options = {"repo_type": place.type, "revision": revision, "endpoint": given.endpoint}
            return str(hub.hf_hub_url(place.id, place.path_in_repo, **options))

        with _translated(path):
            about = hub.get_hf_file_metadata(url(place.revision), token=token, endpoint=given.endpoint)
        if not (about.commit_hash and about.etag) or about.size is None:
            raise RemoteError("the server does not answer as the hub does", "Check storage.endpoint and $HF_ENDPOINT.")
        # The library's own file does not check that a reply is the range that was asked for.
        ranges = web.Ranges(path, url(about.commit_hash), hub.utils.build_hf_headers(token=token), _ADVICE)
        status = FileStatus(about.size, 0, f"{about.size}:hub:{about.etag}", inode=path)  # A commit is never half done.
        return RemoteObject(status, lambda start, stop: ranges.fetch(start, stop, status.size))

    def list_below(self, folder: str) -> list[str]:
        hub, place, given = _library(), _parse(folder), access.of(folder)
        api = hub.HfApi(endpoint=given.endpoint, token=False if given.anonymous else None)
        inner = place.path_in_repo
        try:
            with _translated(folder):
                options = {"recursive": True, "revision": place.revision, "repo_type": place.type}
                found = list(api.list_repo_tree(place.id, inner or None, **options))
        except FileNotFoundError:
            return []
        prefix = f"{inner}/" if inner else ""
        paths = (each.path for each in found if isinstance(each, hub.RepoFile))
        return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]


def _library() -> Any:
    require("huggingface_hub.utils", "hf")
    return require("huggingface_hub", "hf")


def _parse(path: str) -> Any:
    try:
        place = _library().utils.parse_hf_uri(path)
    except ValueError:
        place = None
    if place is None or place.is_bucket:
        raise InputError(f"{path} names no repository. Write it in full, as in hf://datasets/OWNER/NAME/FILES.")
    return place


@contextmanager
def _translated(path: str) -> Iterator[None]:
    errors = require("huggingface_hub.errors", "hf")
    try:
        yield
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise RemoteError("the hub shows no such repository or revision", _ADVICE) from None
    except errors.OfflineModeIsEnabled:
        raise RemoteError("huggingface_hub is in offline mode", "Unset $HF_HUB_OFFLINE.") from None
    except errors.HfHubHTTPError as error:
        raise web.refusal(path, error.response.status_code, _ADVICE) from None
    except Exception as error:  # Those of its HTTP library have no class in common with its own.
        raise RemoteError(f"the request failed with {type(error).__name__}") from None
