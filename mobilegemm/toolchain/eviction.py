"""Keeping the build cache within its size, beside builds that are using it.

Using an entry touches its seal. A running build holds a lease, which is a locked file named after
the time that it began. Whatever was touched since the oldest lease began is kept, so no build loses
a path that it holds. Of the rest, the least recently used go first.
"""

import os
import shutil
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import filelock

from mobilegemm.errors import InputError

_DEFAULT_MB, _LEDGER = 2048, "sizes"
_GRACE_SECONDS = 5
"""Enough for a warm start, which takes no lease, to open what it has found."""


def most_bytes() -> int:
    text = os.environ.get("MOBILEGEMM_CACHE_MB") or str(_DEFAULT_MB)
    if not (text.isascii() and text.isdigit() and len(text) <= 12):
        raise InputError(f"MOBILEGEMM_CACHE_MB is {text!r:.40}, but must be a whole number")
    return int(text) << 20


@contextmanager
def lease(cache: Path) -> Iterator[None]:
    """A cache that can't be written gives none, and can still be read."""
    path = cache / "leases" / f"{int(time.time())}-{uuid.uuid4().hex}"
    with ExitStack() as held:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(lock := filelock.FileLock(path))
            held.callback(path.unlink, missing_ok=True)
            held.callback(lock.release)
        yield


def _kept_since(cache: Path) -> float:
    """Clears the leases of killed builds on the way."""
    starts = [time.time()]
    for path in cache.glob("leases/[0-9]*-*"):
        start = int(path.name.partition("-")[0])
        try:
            if start < starts[0] - _GRACE_SECONDS:  # a newer one may not be locked yet
                with filelock.FileLock(path, timeout=0):
                    pass
                path.unlink(missing_ok=True)
                continue
        except OSError:  # it is held, or is another user's
            pass
        starts.append(start)
    return min(starts) - _GRACE_SECONDS


class _Entry(NamedTuple):
    used: float
    size: int
    path: Path


def _entries(cache: Path) -> list[_Entry]:
    """A killed build's draft, and a lock with nothing beside it, count as their entry."""
    used, sizes = defaultdict[Path, float](float), defaultdict[Path, int](int)
    for path in cache.glob(f"[0-9a-f][0-9a-f]/{'[0-9a-f]' * 30}*"):
        entry = path.with_suffix("")
        used[entry] += 0
        for folder, _, files in os.walk(path):
            for file in files:
                with suppress(OSError):  # another process may be removing it
                    status = Path(folder, file).stat()
                    used[entry] = max(used[entry], status.st_mtime)
                    sizes[entry] += status.st_size
    return [_Entry(when, sizes[entry], entry) for entry, when in used.items()]


def _remove(seal: Path, kept_since: float) -> bool:
    """Taking the seal away comes first. A user has either touched it, or now waits for the lock."""
    entry = seal.parent
    taken, lock = seal.with_suffix(".taken"), entry.with_suffix(".lock")
    with suppress(OSError), filelock.FileLock(lock, timeout=0):
        with suppress(FileNotFoundError):
            seal.rename(taken)
            if taken.stat().st_mtime >= kept_since:
                taken.rename(seal)
                return False
        for folder in (entry, *entry.parent.glob(f"{entry.name}.draft-*")):
            shutil.rmtree(folder, ignore_errors=True)
        lock.unlink()
        return True
    return False


def _seems_to_fit(cache: Path, limit: int, added: int) -> bool:
    """Walking the cache is slow, so a ledger has its size at the last walk, and what came since."""
    try:
        total = sum(map(int, (cache / _LEDGER).read_bytes().split())) + added
        with (cache / _LEDGER).open("a") as ledger:
            ledger.write(f"{added}\n")
    except (OSError, ValueError):
        return False
    return total <= limit


def evict(cache: Path, limit: int, added: int, seal: str) -> None:
    """Once the cache passes its limit, it is cut to nine tenths, so that walks are rare."""
    if _seems_to_fit(cache, limit, added):
        return
    entries = sorted(_entries(cache))
    total, kept_since = sum(entry.size for entry in entries), _kept_since(cache)
    for entry in entries if total > limit else ():
        if total <= 0.9 * limit or entry.used >= kept_since:
            break
        total -= entry.size * _remove(entry.path / seal, kept_since)
    with suppress(OSError):
        (cache / _LEDGER).write_text(f"{total}\n")
