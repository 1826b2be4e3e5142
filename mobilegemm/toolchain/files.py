"""Replacing a user's files, so that neither a failure nor another writer loses any."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from mobilegemm.errors import InputError
from mobilegemm.toolchain.cache import cache_folder, digest, unwritable

Content = bytes | bytearray | Path | Callable[[Path], None]
"""A file's bytes, a file to copy, or what writes it."""


@contextmanager
def lock_for(place: Path) -> Iterator[None]:
    """For adding to what others may be adding to. It is in the cache, to leave no litter."""
    lock = cache_folder() / "locks" / digest(os.path.realpath(place))[:32]
    with ExitStack() as held:
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(filelock.FileLock(lock))
        except OSError as error:
            raise unwritable(error) from error
        yield


def require_plain(path: Path) -> None:
    """A file is written by replacing it, which would destroy a device or a pipe."""
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a plain file. Move it, or change -o.")


def _remove(folder: Path, name: str) -> None:
    """With the folders that this empties. A name from a manifest can't lead out of `folder`."""
    path = Path(name)
    if not path.anchor and ".." not in path.parts:
        (folder / path).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in path.parents[:-1]:
                (folder / parent).rmdir()


def write_files(folder: Path, files: Mapping[str, Content], stale: Iterable[str] = ()) -> None:
    """Writes every file beside its place before changing any, so a failure keeps the old ones."""
    drafts: dict[Path, Path] = {}
    try:
        for name, data in files.items():
            path = folder / name
            require_plain(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = path.with_name(f".{path.name}.{os.getpid()}.draft")
            if isinstance(data, Path):
                shutil.copyfile(data, drafts[path])
            elif callable(data):
                data(drafts[path])
            else:
                drafts[path].write_bytes(data)
        for name in stale:
            _remove(folder, name)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}. Choose another place with -o."
        ) from None
    finally:
        for draft in drafts.values():
            if os.path.lexists(draft):
                draft.unlink()
