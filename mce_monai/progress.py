"""Showing how far a long job has come."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

_LOG_INTERVAL_S = 30

logger = logging.getLogger(__name__)


class ProgressBar:
    """A bar over `total` steps. Where output is not a terminal, it is logged every half minute instead."""

    def __init__(self, title: str, total: int) -> None:
        self.title, self.total, self.done = title, total, 0
        self.bar = tqdm(total=total, desc=title, disable=None)
        self.started = self.logged = time.monotonic()

    def advance(self, values: Mapping[str, Any] | None = None) -> None:
        """Count one step, and show any `values`, such as a loss, beside the bar."""
        self.done += 1
        if values:
            self.bar.set_postfix(values, refresh=False)
        self.bar.update()
        if self.bar.disable and (now := time.monotonic()) > self.logged + _LOG_INTERVAL_S:
            logger.info("%s", tqdm.format_meter(self.done, self.total, now - self.started, prefix=self.title))
            self.logged = now

    def close(self) -> None:
        """Finish the bar's line."""
        self.bar.close()
