"""The user's own `adb` program. Its environment says which server to ask, here or far away."""

import re
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from mobilegemm.errors import RunError
from mobilegemm.user_input.terminal import printable

TIMEOUT = 30.0
"""Seconds for a call that has little to do or to carry."""
_SLOWEST_BYTES_A_SECOND = 100_000
_STATUS = "mobilegemm-status:"

NONE_ATTACHED = "no phone is attached: plug one in, and turn on its USB debugging"
_INSTALL = {
    "darwin": "brew install android-platform-tools",
    "win32": "winget install Google.PlatformTools",
}.get(sys.platform, "sudo apt-get install adb")
_ADVICE = {
    "unauthorized": "unlock it and accept the prompt to allow USB debugging",
    "authorizing": "unlock it and accept the prompt to allow USB debugging",
    "offline": "plug it in again, or run `adb reconnect offline`",
    "no permissions": "add udev rules: sudo apt-get install android-sdk-platform-tools-common",
}


class LostError(RunError):
    """The phone or its server is gone, or has stopped answering."""


def program() -> str:
    if found := shutil.which("adb"):
        return found
    raise RunError(f"adb is not on PATH; install it with: {_INSTALL}")


def _call(arguments: list[str], timeout: float, whom: str) -> subprocess.CompletedProcess[str]:
    try:
        done = subprocess.run(
            [program(), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise LostError(f"{whom} gave no answer in {timeout:.0f} s") from None
    except OSError as error:
        raise RunError(f"cannot run adb: {error.strerror}") from None
    # Ctrl-C reaches every adb but only the main thread, and must not pass for a disconnect.
    if done.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    return done


def _said(text: str) -> str:
    return printable(text, keep="\n\t")


def _complaint(done: subprocess.CompletedProcess[str]) -> str:
    lines = f"{done.stdout}\n{done.stderr}".splitlines()
    errors = [line.rpartition("error: ")[2] for line in lines if "error: " in line]
    return _said("; ".join(errors) or done.stderr.strip().rpartition("\n")[2])


def attached() -> dict[str, str]:
    """Each phone's state, by serial. One that is ready is in the state `device`."""
    done = _call(["devices"], TIMEOUT, "the adb server")
    if done.returncode:
        raise LostError(f"cannot reach the adb server: {_complaint(done)}")
    return dict(sorted(re.findall(r"^(.+)\t(.+)$", _said(done.stdout), re.M)))


def state_problem(state: str) -> str:
    """Why a phone in this state can't be used, and what to do. Empty if it can."""
    for known, advice in _ADVICE.items():
        if state.startswith(known):
            return f"not usable ({known}): {advice}"
    return "" if state == "device" else f"not usable ({state}): start Android on it"


@dataclass(frozen=True)
class Connection:
    serial: str

    @property
    def name(self) -> str:
        return f"adb:{self.serial}"

    def _lost(self, detail: str) -> LostError:
        detail = detail and f" ({detail})"
        return LostError(f"{self.name} was disconnected{detail}; check its cable or its network")

    def failure(self, action: str, detail: str) -> RunError:
        if "No space left" in detail or "uota exceeded" in detail:
            return RunError(f"{self.name}: cannot {action}: its disk is full; free some of /data")
        return RunError(f"{self.name}: cannot {action}: {detail.strip()}")

    def shell(self, command: str, timeout: float | None = None) -> tuple[int, str]:
        """A command's status and output. It prints its own status, which adb passes on only from
        Android 7, and whose absence is the only sign of a connection that broke meanwhile."""
        script = f"{{ {command}; }} 2>&1; echo {_STATUS}$?"
        done = _call(["-s", self.serial, "shell", script], timeout or TIMEOUT, self.name)
        ending = re.search(rf"{_STATUS}([0-9]+)\s*\Z", done.stdout)
        if not ending:
            raise self._lost(_complaint(done))
        return int(ending[1]), _said(done.stdout[: ending.start()])

    def _copy(self, verb: str, source: str, destination: str, size: int) -> None:
        timeout = TIMEOUT + size / _SLOWEST_BYTES_A_SECOND
        done = _call(["-s", self.serial, verb, source, destination], timeout, self.name)
        if done.returncode:
            detail = _complaint(done)
            # adb says "remote" of what the phone refused. Anything else is the connection's fault.
            if refusal := re.search(r": remote (.*)", detail):
                raise self.failure(f"{verb} a file", refusal[1])
            raise self._lost(detail.rpartition("': ")[2])

    def push(self, data: bytes, path: str) -> None:
        with tempfile.TemporaryDirectory(prefix="mobilegemm-") as folder:
            Path(folder, "file").write_bytes(data)
            self._copy("push", str(Path(folder, "file")), path, len(data))

    def pull(self, path: str, most_bytes: int) -> bytes:
        """`most_bytes` only sets how long to wait."""
        with tempfile.TemporaryDirectory(prefix="mobilegemm-") as folder:
            self._copy("pull", path, str(Path(folder, "file")), most_bytes)
            return Path(folder, "file").read_bytes()
