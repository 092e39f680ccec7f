"""What files hold, for a bounded amount of reading and remembering. Everything here blocks."""

import hashlib
import os
import stat
import time

MAX_FILES = 150_000  # for each look
MAX_BYTES = 512 << 20  # read in full for each look
MAX_FILE_BYTES = 32 << 20

_SAMPLES, _SAMPLE_BYTES = 4, 4096
_SETTLED_NS = 2 * 10**9  # file times can be this coarse, so a younger file may change unseen


class Digests:
    """Git's object ids for files, remembered for as long as a file's `stat` stays the same."""

    def __init__(self) -> None:
        # Two generations bound the memory with no lock between threads and no order to keep.
        self._recent: dict[int, bytes] = {}
        self._older: dict[int, bytes] = {}

    def of(self, path: bytes, info: os.stat_result, algorithm: str, *, whole: bool) -> bytes:
        """The mode and object id, as git prints them. Unless `whole`, from the size and samples."""
        if stat.S_ISLNK(info.st_mode):
            target = os.readlink(path)  # noqa: PTH115 (pathlib would normalise it)
            return b"120000 " + _blob_id(algorithm, info, target).hex().encode()
        times = info.st_mtime_ns, info.st_ctime_ns
        key = hash((info.st_dev, info.st_ino, info.st_size, times, algorithm, whole))
        digest = self._recent.get(key) or self._older.get(key)
        settled = time.time_ns() - info.st_ctime_ns > _SETTLED_NS
        digest = digest or _blob_id(algorithm, info, _read(path, info.st_size, whole))
        if settled:
            if len(self._recent) > MAX_FILES:
                self._recent, self._older = {}, self._recent
            self._recent[key] = digest
        return (b"100755 " if info.st_mode & stat.S_IXUSR else b"100644 ") + digest.hex().encode()


def _blob_id(algorithm: str, info: os.stat_result, content: bytes) -> bytes:
    digest = hashlib.new(algorithm, b"blob %d\0" % info.st_size, usedforsecurity=False)
    digest.update(content)
    return digest.digest()


def _read(path: bytes, size: int, whole: bool) -> bytes:
    # Without waiting: the file may have been swapped for a FIFO since it was looked at.
    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        if whole or size <= _SAMPLES * _SAMPLE_BYTES:
            return os.read(file, size)
        offsets = ((size - _SAMPLE_BYTES) * n // (_SAMPLES - 1) for n in range(_SAMPLES))
        return b"".join(os.pread(file, _SAMPLE_BYTES, offset) for offset in offsets)
    finally:
        os.close(file)


def is_file_or_link(info: os.stat_result) -> bool:
    return stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)


def is_placeholder(path: bytes, info: os.stat_result) -> bool:
    """Claude Code's sandbox puts empty dotfiles in the folder for as long as a command runs."""
    return info.st_size == 0 and b"/." in b"/" + path
