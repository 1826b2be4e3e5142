"""The build cache: folders named by a digest of all that went into them.

An entry is made under another name and then renamed, so it is whole or absent however a build
ends. Its files' digests are checked on each use, so a damaged one is made again. `eviction.py`
bounds its size.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mobilegemm.errors import RunError

_SEAL = ".seal"
_users: set[object] = set()
"""One for each `in_use` that this process is within."""
_added: list[int] = []
"""The sizes of the entries that it has made within them."""


def cache_folder() -> Path:
    if chosen := os.environ.get("MOBILEGEMM_CACHE"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("mobilegemm", appauthor=False)


def digest(*parts: str | bytes) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()


def _seal(entry: Path) -> bytes:
    files = sorted(path for path in entry.iterdir() if path.name != _SEAL)
    return digest(*(part for path in files for part in (path.name, path.read_bytes()))).encode()


def _is_sound(entry: Path) -> bool:
    """Also marks it as used, where the cache can be written."""
    with suppress(OSError):
        os.utime(entry / _SEAL)
    try:
        return (entry / _SEAL).read_bytes() == _seal(entry)
    except OSError:
        return False


@contextmanager
def in_use() -> Iterator[None]:
    """Entries that are used within this are safe from eviction. The last to leave it evicts."""
    from mobilegemm.toolchain import eviction

    cache, limit, user = cache_folder(), eviction.most_bytes(), object()
    _users.add(user)
    with eviction.lease(cache):
        try:
            yield
        finally:
            _users.remove(user)
            if _added and not _users:
                added, _added[:] = sum(_added), []
                eviction.evict(cache, limit, added, _SEAL)


def unwritable(error: OSError) -> RunError:
    return RunError(
        f"cannot write to the build cache in {cache_folder()}: {error.strerror or error}. "
        "Set MOBILEGEMM_CACHE to a writable folder."
    )


def _make(entry: Path, fill: Callable[[Path], object]) -> None:
    # Imported here, since a warm start needs neither.
    import shutil

    import filelock

    entry.parent.mkdir(parents=True, exist_ok=True)
    with in_use(), filelock.FileLock(entry.with_suffix(".lock")):
        if _is_sound(entry):
            return
        # A killed build's compiler may still be writing to its own draft.
        for stale in (entry, *entry.parent.glob(f"{entry.name}.draft-*")):
            shutil.rmtree(stale, ignore_errors=True)
        draft = entry.with_suffix(f".draft-{os.getpid()}")
        draft.mkdir()
        try:
            fill(draft)
            (draft / _SEAL).write_bytes(_seal(draft))
            draft.rename(entry)
            _added.append(sum(path.stat().st_size for path in entry.iterdir()))
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def cached(key: str, fill: Callable[[Path], object]) -> Path:
    """The entry for a digest. If there is none, `fill` is given an empty folder for its files."""
    entry = cache_folder() / key[:2] / key[2:32]
    if not _is_sound(entry):
        try:
            _make(entry, fill)
        except OSError as error:
            raise unwritable(error) from error
    return entry
