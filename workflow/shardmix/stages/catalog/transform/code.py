"""Finding the files of a transform and taking their checksums. Nothing here runs any of the user's code."""

import hashlib
import importlib.util
import json
import os
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder

import xxhash

from shardmix.config.model import Config
from shardmix.config.sections import Transform
from shardmix.errors import InputError
from shardmix.model.transforms import Code
from shardmix.stages.catalog.discovery.patterns import expand
from shardmix.storage import disk, files, fingerprints
from shardmix.storage.fingerprints import SourceChangedError


def of_groups(config: Config) -> dict[str, Code]:
    """The code of each group that has a transform. Groups with equal settings share one object."""
    found: dict[str, Code] = {}
    by_group = {}
    for group in config.groups:
        if transform := config.transform_of(group):
            if (settings := transform.model_dump_json()) not in found:
                found[settings] = locate(transform)
            by_group[group] = found[settings]
    return by_group


def locate(transform: Transform) -> Code:
    """Find the transform's files from the working directory, as they are now."""
    place, _, name = transform.function.rpartition(":")
    if transform.names_file:
        module, file = None, expand(place)
        root = os.path.dirname(file)
    else:
        module = place
        file, root = _find_module(place)
    depends = [expand(path) for path in transform.depends or ()]
    try:
        # The fingerprints come first, so that jobs notice an edit that is made while the checksums are taken.
        stamps = {path: files.status(path).fingerprint for path in [file, *_files_in(depends)]}
        own = checksum(file)
        others = [[(os.path.relpath(path, top), checksum(path)) for path in _files_in([top])] for top in depends]
    except OSError as error:
        raise InputError(
            f"The transform {transform.function} needs {error.filename or file}: {error.strerror}. "
            "Relative paths start at the working directory."
        ) from None
    places = [_place_of(path, root) for path in depends]
    # The order of the keys in `args` counts, since the function can see it.
    digest = disk.digest(name, own, others, places, json.dumps(transform.args), transform.columns, transform.input)
    return Code(
        function=transform.function,
        args=transform.args,
        columns=transform.columns,
        input=transform.input,
        directory=os.getcwd(),
        module=module,
        file=file,
        root=root,
        depends=depends,
        checksum=own,
        fingerprints=stamps,
        digest=digest,
    )


def _place_of(path: str, root: str) -> str | None:
    """Where an entry of `depends` lies in the function's folder, or that folder in the entry. None if they lie apart.

    It decides which of the listed files the function finds beside itself, as when v1/ and v2/ each have a util.py.
    """
    outer, inner = sorted([path, root], key=len)
    return os.path.relpath(inner, outer) if os.path.commonpath([outer, inner]) == outer else None


def _find_module(name: str) -> tuple[str, str]:
    """A module's file, and the folder from which it is imported. The working directory is searched first.

    `importlib.util.find_spec` would import the packages around a module, so it is asked only for the outermost.
    """
    top, *inner = name.split(".")
    importlib.invalidate_caches()
    nearby = PathFinder.find_spec(top, [os.getcwd()])
    spec: ModuleSpec | None = nearby if nearby and nearby.origin else importlib.util.find_spec(top) or nearby
    for step in inner:
        spec = spec and PathFinder.find_spec(step, list(spec.submodule_search_locations or ()))
    if not spec or not spec.has_location or not spec.origin:
        raise InputError(
            f"transform: there is no module '{name}' with a file of its own, in the working directory or among the "
            "installed packages. Install it, or name its file, as in steps.py:NAME."
        )
    root = os.path.abspath(spec.origin)
    for _ in range(1 + len(inner) + (spec.submodule_search_locations is not None)):
        root = os.path.dirname(root)
    return os.path.abspath(spec.origin), root


def _files_in(paths: Sequence[str]) -> Iterator[str]:
    """These files, and those below these folders apart from hidden ones and Python's bytecode."""
    for path in paths:
        if os.path.isdir(path):
            names = sorted(name for name in os.listdir(path) if not name.startswith(".") and name != "__pycache__")
            yield from _files_in([os.path.join(path, name) for name in names])
        else:
            yield path


def checksum(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def check_unchanged(code: Code) -> None:
    """Raise if one of the transform's files is no longer the one that its cache keys stand for."""
    for path in dict.fromkeys([*code.fingerprints, *_files_in(code.depends)]):
        try:
            fingerprints.check_unchanged(path, code.fingerprints.get(path, ""))
        except SourceChangedError:
            raise changed(code, path) from None


def changed(code: Code, path: str) -> SourceChangedError:
    return SourceChangedError(
        f"{path}, which the transform {code.function} needs, changed during the run, so nothing was published. "
        "Run again. On a cluster, the nodes must see the same file under that path."
    )
