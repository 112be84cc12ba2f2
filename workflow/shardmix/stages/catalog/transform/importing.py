"""Loading a user's function in a job, and reporting what goes wrong within it."""

import contextlib
import copy
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import xxhash

from shardmix.errors import InputError, ShardmixError, did_you_mean
from shardmix.model.transforms import Code
from shardmix.stages.catalog.transform.code import changed, check_unchanged, checksum

Function = Callable[[Any], Any]
_FILE_MODULE = "shardmix_transform"  # A file's own name might be that of a library.
_OWN_FOLDER = str(Path(__file__).parent)
_INSTALLED = ("site-packages", "dist-packages")


@contextlib.contextmanager
def reported(code: Code, occasion: str) -> Iterator[None]:
    """Run the user's code in its own directory. What it raises becomes an error with its traceback and none of ours."""
    try:
        with contextlib.chdir(code.directory):
            yield
    except (ShardmixError, KeyboardInterrupt):
        raise
    except BaseException as error:  # `sys.exit` and a panic in polars raise no Exception.
        shown = traceback.TracebackException.from_exception(error)
        shown.stack[:] = [frame for frame in shown.stack if not _is_ours(frame.filename)]
        failed = "called sys.exit" if isinstance(error, SystemExit) else "failed"
        text = "".join(shown.format()).rstrip()
        raise InputError(f"The transform {code.function} {failed} {occasion}:\n{text}") from None
    finally:
        sys.stdout.flush()  # A job that fails exits without doing so, and what was printed belongs in its log.


def _is_ours(filename: str) -> bool:
    return filename.startswith((_OWN_FOLDER, "<frozen importlib")) or filename in (
        contextlib.__file__,
        importlib.__file__,
    )


class _Loader(SourceFileLoader):
    """Compiles a module from its text. Python would trust the bytecode of a file that was edited within a second."""

    def __init__(self, name: str, path: str, code: Code) -> None:
        super().__init__(name, path)
        self._code = code

    def get_code(self, fullname: str) -> CodeType:
        text = self.get_data(self.path)
        is_main = fullname == (self._code.module or _FILE_MODULE)
        if is_main and xxhash.xxh3_128_hexdigest(text) != self._code.checksum:
            raise changed(self._code, self.path)
        return compile(text, self.path, "exec", dont_inherit=True)


class Importer:
    """An import hook for the transform's own modules: its file, those in `depends`, and those that lie beside it."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self._listed = set(map(os.path.realpath, code.fingerprints))
        self._is_installed = os.path.basename(code.root) in _INSTALLED
        self._modules: dict[str, str] = {}  # the files of those that were imported, by name

    @property
    def unlisted(self) -> list[str]:
        """The imported files beside the transform's whose edits would go unnoticed, as paths from its `root`."""
        paths = (path for path in self._modules.values() if os.path.realpath(path) not in self._listed)
        return sorted(os.path.relpath(path, self._code.root) for path in paths)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if not spec or not spec.origin or not isinstance(spec.loader, SourceFileLoader):
            return None
        stem = os.path.join(self._code.root, *name.split("."))
        is_beside = not self._is_installed and spec.origin in (f"{stem}.py", os.path.join(stem, "__init__.py"))
        if not (is_beside or name == self._code.module or os.path.realpath(spec.origin) in self._listed):
            return None
        spec.loader = _Loader(name, spec.origin, self._code)
        self._modules[name] = spec.origin
        return spec

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Let the transform import the files beside it, as a script can. Afterwards all of them are forgotten."""
        search_path = list(sys.path)
        sys.path[:0] = [] if self._is_installed else [self._code.root]
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        importlib.invalidate_caches()
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            sys.path[:] = search_path
            for name in [_FILE_MODULE, *self._modules]:
                sys.modules.pop(name, None)


def load(code: Code) -> Function:
    """Import the transform, and give a function of one batch. Call this while its `Importer` is installed."""
    check_unchanged(code)
    with reported(code, "as it was imported"):
        module = _import(code)
    if not callable(target := getattr(module, code.name, None)):
        names = [name for name, value in vars(module).items() if callable(value) and not name.startswith("_")]
        hint = did_you_mean(code.name, names) if names else "Define it there."
        raise InputError(f"transform: {code.file} has no function or class '{code.name}'. {hint}")
    if not inspect.isclass(target):
        # Each call gets its own `args`, so that one which changes them does not change later batches.
        return lambda batch: target(batch, **copy.deepcopy(code.args))
    with reported(code, "as it was made with its args"):
        instance = target(**copy.deepcopy(code.args))
    if not callable(instance):
        raise InputError(f"The transform {code.function} is a class, and needs a method __call__(self, batch).")
    function: Function = instance
    return function


def _import(code: Code) -> ModuleType:
    if code.module:
        module = importlib.import_module(code.module)
        # A compiled module, or one that another hook has found, did not pass through our loader.
        if checksum(path := module.__file__ or code.file) != code.checksum:
            raise changed(code, path)
        return module
    loader = _Loader(_FILE_MODULE, code.file, code)
    spec = importlib.util.spec_from_file_location(_FILE_MODULE, code.file, loader=loader)
    assert spec
    module = sys.modules[_FILE_MODULE] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
