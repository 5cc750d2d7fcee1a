"""What the dictionary forms share, so that they hold no logic of their own."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable
from monai.utils import ensure_tuple

Data = dict[Hashable, Any]


class DictionaryForm(MapTransform):
    """Applies the array transform `array_form` to the entry under each key.

    Args:
        keys: the entries to transform.
        new_keys: where each result goes; by default it replaces its input.
        allow_missing_keys: pass over keys that the data lacks.
        options: the array transform's own arguments. In addition, for each NAME in `call_arguments`, `NAME_key` names
            the entry that is passed to the call as NAME if the data has it; the default is NAME itself.
    """

    array_form: ClassVar[Callable[..., Any]]
    call_arguments: ClassVar[Sequence[str]] = ()

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.new_keys = self.keys if new_keys is None else ensure_tuple(new_keys)
        self.argument_keys = {name: options.pop(f"{name}_key", name) for name in self.call_arguments}
        self.transform = type(self).array_form(**options)

    def arguments(self, data: Mapping[Hashable, Any]) -> dict[str, Any]:
        return {name: data[key] for name, key in self.argument_keys.items() if data.get(key) is not None}

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        result = dict(data)
        for key, new_key in self.key_iterator(result, self.new_keys):
            result[new_key] = self.transform(data[key], **self.arguments(data))
        return result


class RandomDictionaryForm(DictionaryForm, Randomizable):
    """The dictionary form of a random transform: seeding it seeds the array transform."""

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Randomizable:
        self.transform.set_random_state(seed, state)
        return self


class RandomJointForm(RandomDictionaryForm):
    """For a random transform that takes the entries under all `keys` in one call, and moves them alike."""

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        return {**data, **dict(zip(self.new_keys, self.transform(*(data[key] for key in self.keys)), strict=True))}
