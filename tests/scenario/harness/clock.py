"""A wall clock that a test moves, through libfaketime. The monotonic clock stays real."""

import time
from datetime import datetime, timezone
from pathlib import Path


class Clock:
    def __init__(self, path, moment):
        self.path = path
        self.set(moment)

    def set(self, moment, frozen=False):
        """Takes Unix seconds, a datetime, or ISO 8601 text with an offset."""
        if isinstance(moment, str):
            moment = datetime.fromisoformat(moment.replace("Z", "+00:00"))
        seconds = moment.timestamp() if isinstance(moment, datetime) else moment
        self._frozen_at = seconds if frozen else None
        self._offset = seconds - time.time()
        stopped = datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%d %H:%M:%S.%f")
        draft = self.path.with_suffix(".new")
        draft.write_text(f"{stopped}\n" if frozen else f"{self._offset:+.6f}\n")
        draft.replace(self.path)

    def now(self):
        return self._frozen_at or time.time() + self._offset

    def advance(self, seconds):
        self.set(self.now() + seconds, frozen=self._frozen_at is not None)

    def environment(self):
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        return {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self.path),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
            "TZ": "UTC",
        }

    @staticmethod
    def tidy_after(pid):
        """libfaketime leaves these behind when its process is killed."""
        for name in (f"faketime_shm_{pid}", f"sem.faketime_sem_{pid}"):
            Path("/dev/shm", name).unlink(missing_ok=True)
