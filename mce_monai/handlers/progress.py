"""Progress of a whole run."""

from ignite.engine import Engine, Events

from mce_monai.progress import ProgressBar
from mce_monai.ranks import rank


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
        self.bar = ProgressBar(self.title, (engine.state.max_epochs or 1) * (engine.state.epoch_length or 0))

    def _advance(self, engine: Engine) -> None:
        self.bar.advance(engine.state.output if isinstance(engine.state.output, dict) else None)
