"""Progress reports: a bar on a terminal, and periodic log records anywhere else."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

logger = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 30
_LOG_FORMAT = "{desc}: {unit} {n} of {total}, {elapsed} elapsed, {remaining} remaining{postfix}"


class _LoggedProgress(tqdm):
    """Logs each refresh as one record, unless the count is unchanged."""

    _logged_count: float | None = None

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if self._logged_count not in (None, self.n):
            logger.info("%s", self)
        self._logged_count = self.n


def track_progress(stage: str, unit: str, iterable: Iterable[Any] | None = None, **tqdm_options: Any) -> tqdm:
    """Return a tqdm instance that reports the progress of `stage` in a form that suits standard error."""
    if sys.stderr and sys.stderr.isatty():
        return tqdm(iterable, desc=stage, unit=unit, **tqdm_options)
    log_options = {"bar_format": _LOG_FORMAT, "mininterval": LOG_INTERVAL_SECONDS, "miniters": 1}
    return _LoggedProgress(iterable, desc=stage, unit=unit, leave=False, position=0, **log_options, **tqdm_options)
