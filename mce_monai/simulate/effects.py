"""The ways in which a real flash clip departs from the textbook's. Each one can be switched on by itself."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from mce_monai.errors import InputError


class Effect(NamedTuple):
    """How common an effect is, and whether it is the same in all clips of a subject."""

    share: float
    of_subject: bool


# An effect's place here seeds its draws, so a new one goes at the end.
EFFECTS = {
    "clutter": Effect(1.0, True),
    "thin_wall": Effect(1.0, True),
    "tissue_echo": Effect(1.0, True),
    "transmural": Effect(1.0, True),
    "refill_shape": Effect(1.0, True),
    "inner_defect": Effect(0.3, True),
    "clipping": Effect(0.85, True),
    "bent_curve": Effect(0.5, True),
    "swirl": Effect(0.7, False),
    "attenuation": Effect(1.0, False),
    "beat_noise": Effect(1.0, False),
    "gain_step": Effect(0.25, False),
    "fading": Effect(0.4, False),
    "bolus": Effect(0.05, False),
    "flash_timing": Effect(1.0, False),
    "weak_flash": Effect(0.2, False),
    "unrecorded_flash": Effect(0.2, False),
    "breathing_plane": Effect(0.6, False),
    "ectopic": Effect(0.3, False),
}


class Effects:
    """The effects of one clip. Each has its own random draws, so switching one changes nothing else.

    Args:
        names: exactly which of `EFFECTS` are on; with None, each is as likely as its `share`.
        subject: the subject's seed.
        clip: numbers that tell the clip from the subject's others.
    """

    def __init__(self, names: Collection[str] | None, subject: int, clip: Collection[int] = ()) -> None:
        if unknown := set(names or ()) - set(EFFECTS):
            raise InputError(f"there is no effect {min(unknown)!r}; choose from {', '.join(EFFECTS)}")
        self._sources = {}
        for number, (name, effect) in enumerate(EFFECTS.items()):
            random = np.random.RandomState([subject, 4, number, *(() if effect.of_subject else clip)])
            by_chance = random.rand() < effect.share
            if by_chance if names is None else name in names:
                self._sources[name] = random

    @property
    def names(self) -> list[str]:
        """Those that are on."""
        return list(self._sources)

    def random(self, name: str) -> np.random.RandomState | None:
        """Give the source of an effect's draws, or None if it is off."""
        return self._sources.get(name)

    def uniform(self, name: str, low: float, high: float, *, off: float = 0.0) -> float:
        """Draw an effect's strength between `low` and `high`, or give the value `off` if it is off."""
        return float(self._sources[name].uniform(low, high)) if name in self._sources else off
