"""Progress of a whole run."""

import logging
import time

from ignite.engine import Engine, Events
from tqdm import tqdm

from mce_monai.ranks import rank

_LOG_INTERVAL_S = 30

logger = logging.getLogger(__name__)


class Progress:
    """One bar over all epochs of an engine. Where output is not a terminal, it is logged every half minute instead.

    Under `torchrun` it shows rank 0's share.
    """

    def __init__(self, title: str) -> None:
        self.title = title

    def attach(self, engine: Engine) -> None:
        if rank() > 0:
            return
        engine.add_event_handler(Events.STARTED, self._open)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._advance)
        engine.add_event_handler(Events.COMPLETED, lambda: self.bar.close())

    def _open(self, engine: Engine) -> None:
        self.total = (engine.state.max_epochs or 1) * (engine.state.epoch_length or 0)
        self.bar = tqdm(total=self.total, desc=self.title, disable=None)
        self.started = self.logged = time.monotonic()

    def _advance(self, engine: Engine) -> None:
        if isinstance(engine.state.output, dict):
            self.bar.set_postfix(engine.state.output, refresh=False)
        self.bar.update()
        if self.bar.disable and (now := time.monotonic()) > self.logged + _LOG_INTERVAL_S:
            logger.info(
                "%s", tqdm.format_meter(engine.state.iteration, self.total, now - self.started, prefix=self.title)
            )
            self.logged = now
