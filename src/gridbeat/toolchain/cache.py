"""Files that are slow to make, kept under a hash of everything that they depend on."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import platformdirs

from gridbeat.errors import ToolError


def cached(name: str, key: Iterable[object], make: Callable[[Path], Path]) -> Path:
    """The file that `make` leaves in the scratch folder it is given. A `Path` in `key` stands for its contents.

    Of several processes that want the same file, one makes it and the others wait.
    """
    digest = hashlib.sha256()
    for part in key:
        digest.update(hashlib.sha256(part.read_bytes() if isinstance(part, Path) else repr(part).encode()).digest())
    root = Path(os.environ.get("GRIDBEAT_CACHE") or platformdirs.user_cache_dir("gridbeat")).absolute()
    target = root / digest.hexdigest()[:24] / name
    try:
        if not target.exists():
            _fill(target, make)
    except OSError as error:
        raise ToolError(f"{root}: cannot keep builds here ({error}); set GRIDBEAT_CACHE to another folder") from None
    return target


def _fill(target: Path, make: Callable[[Path], Path]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with (target.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if target.exists():
            return
        # Not under the cache, whose path may hold spaces: Verilator's makefiles refuse those.
        with tempfile.TemporaryDirectory(prefix="gridbeat-") as scratch:
            Path(shutil.move(make(Path(scratch)), target.parent / "partial")).replace(target)
