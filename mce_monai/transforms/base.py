"""What the dictionary forms share, so that each is only a signature."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from monai.config import KeysCollection
from monai.transforms import InvertibleTransform, MapTransform, Randomizable
from monai.utils import ensure_tuple

from mce_monai.clinical.findings import Findings
from mce_monai.errors import InputError

Data = dict[Hashable, Any]
Item = TypeVar("Item")


def with_same_draws(items: Iterable[Item], random: np.random.RandomState) -> Iterator[Item]:
    """Give each item in turn, with `random` put back in between, so that all of them get the same random draws."""
    waiting = list(items)
    state = random.get_state() if len(waiting) > 1 else None
    for item in waiting:
        if state is not None:
            random.set_state(state)
        yield item


class DictionaryForm(MapTransform):
    """Applies an array transform to the entry under each key.

    Args:
        transform: the array transform.
        keys: the entries to transform.
        new_keys: where each result goes; by default it replaces its input.
        allow_missing_keys: pass over `keys` that the data lacks.
        required: for each further argument of the array transform's call, the entry that holds it.
        optional: the same for arguments that may be left out. Such an entry may be missing only while it has its
            argument's own name, so a mistyped key is refused. A key of None leaves the argument out.
    """

    def __init__(
        self,
        transform: Callable[..., Any],
        keys: KeysCollection,
        new_keys: KeysCollection | None,
        allow_missing_keys: bool,
        required: Mapping[str, Hashable] | None = None,
        optional: Mapping[str, Hashable | None] | None = None,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform: Any = transform
        self.new_keys = self.keys if new_keys is None else ensure_tuple(new_keys)
        self.required, self.optional = dict(required or {}), dict(optional or {})
        if len(self.new_keys) != len(self.keys):
            raise InputError(f"{type(self).__name__} got {len(self.keys)} keys but {len(self.new_keys)} new_keys")

    def arguments(self, data: Mapping[Hashable, Any]) -> dict[str, Any]:
        """Give the further arguments of the array transform's call."""
        optional = {name: key for name, key in self.optional.items() if key in data or key not in (name, None)}
        for name, key in (named := self.required | optional).items():
            if key not in data:
                raise InputError(f"{type(self).__name__} reads its {name} from the entry {key!r}, which the data lacks")
        return {name: data[key] for name, key in named.items()}

    def apply(self, data: Data, key: Hashable, new_key: Hashable, arguments: dict[str, Any]) -> Data:
        """Give the entries that one key adds or replaces."""
        return {new_key: self.transform(data[key], **arguments)}

    def key_pairs(self, data: Data) -> Iterable[tuple[Hashable, Hashable]]:
        """Give each key that the data has, with its new key."""
        return self.key_iterator(data, self.new_keys)

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        given, result = dict(data), dict(data)
        for key, new_key in self.key_pairs(given):
            result |= self.apply(given, key, new_key, self.arguments(given))
        return result


class FindingsForm(DictionaryForm):
    """The dictionary form of a measurement: its `Findings` are added to any that its new key already holds."""

    def apply(self, data: Data, key: Hashable, new_key: Hashable, arguments: dict[str, Any]) -> Data:
        return added_findings(data, new_key, self.transform(data[key], **arguments))


def added_findings(data: Data, key: Hashable, findings: Findings) -> Data:
    """Give the entry `key` with `findings` added to any that it holds."""
    earlier = data.get(key)
    return {key: earlier + findings if isinstance(earlier, Findings) else findings}


class InvertibleForm(DictionaryForm, InvertibleTransform):
    """The dictionary form of a resampling, which `Compose.inverse` and `Invertd` can undo."""

    def inverse(self, data: Mapping[Hashable, Any]) -> Data:
        keys = [key for key in self.new_keys if key in data or not self.allow_missing_keys]
        return {**data, **{key: self.transform.inverse(data[key]) for key in keys}}


class RandomForm(DictionaryForm, Randomizable):
    """The dictionary form of a random transform. All its keys get the same draw, and seeding it seeds that draw."""

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Randomizable:
        self.transform.set_random_state(seed, state)
        return self

    def key_pairs(self, data: Data) -> Iterable[tuple[Hashable, Hashable]]:
        return with_same_draws(super().key_pairs(data), self.transform.R)


class RandomJointForm(RandomForm, InvertibleForm):
    """The dictionary form of a random resampling that takes the entries under all its keys in one call."""

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        pairs = list(self.key_iterator(dict(data), self.new_keys))
        results = self.transform(*(data[key] for key, _ in pairs), **self.arguments(data))
        return {**data, **{new_key: result for (_, new_key), result in zip(pairs, results, strict=True)}}
