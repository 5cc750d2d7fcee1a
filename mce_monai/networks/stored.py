"""Modules that can be saved and loaded whole, whatever size training gave them.

A model file is a state dict. From format version 2 on, every entry is a tensor, as MONAI's tools expect: plain values
are stored as the bytes of their JSON. Version 1 stored them as dictionaries.
"""

import hashlib
import io
import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import nn

from mce_monai.errors import InputError
from mce_monai.io.files import replacing
from mce_monai.ranks import on_first_rank

_ELEMENT_COUNT = "element_count"


def packed(values: Mapping[str, Any]) -> torch.Tensor:
    """Give plain values as a tensor of bytes."""
    return torch.tensor(list(json.dumps(values).encode()), dtype=torch.uint8)


def unpacked(state: torch.Tensor | dict[str, Any]) -> dict[str, Any]:
    """Give the plain values of `packed`, or of a version 1 file."""
    return json.loads(bytes(state.tolist()) if isinstance(state, torch.Tensor) else json.dumps(state))


def save_state(module: nn.Module, path: Path) -> None:
    """Write a module's state dict."""
    archive = io.BytesIO()  # with a path, torch would put the file's name into it and hide why a write failed
    torch.save({key: value.cpu() for key, value in module.state_dict().items()}, archive)
    with replacing(path) as partial:
        partial.write_bytes(archive.getbuffer())


class Resizable(nn.Module):
    """A module whose buffers take the size of whatever is loaded into them, and are then checked."""

    def validate(self) -> None:
        """Raise `InputError` unless the buffers are safe to hand to a kernel."""

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if isinstance(stored := state_dict.get(prefix + name), torch.Tensor):
                setattr(self, name, buffer.new_empty(stored.shape))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self.validate()


class StoredModel(nn.Module):
    """A whole pipeline's weights. Its state dict, which is the model file, carries its settings and its origin.

    Attributes:
        settings: plain values from which `build` creates the parts.
        trained_on: what the training data were, in plain values. Results repeat it.
        file_name, sha256: of the file that the model was read from, if any.
    """

    format_name: ClassVar[str]
    format_version: ClassVar[int] = 2

    def __init__(self, settings: dict[str, Any], trained_on: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.settings, self.trained_on = unpacked(settings), trained_on or {}
        self.file_name = self.sha256 = ""
        self.build()
        self.register_state_dict_post_hook(_count_elements)
        self.register_load_state_dict_pre_hook(_check_elements)

    def build(self) -> None:
        """Create the parts that `settings` describe."""
        raise NotImplementedError

    def upgraded(self, settings: dict[str, Any], version: int) -> dict[str, Any]:
        """Give the settings of a file of the format `version` as this version names them."""
        return settings

    def get_extra_state(self) -> torch.Tensor:
        header = {"format": self.format_name, "format_version": self.format_version}
        return packed(header | {"settings": self.settings, "trained_on": self.trained_on})

    def set_extra_state(self, state: torch.Tensor | dict[str, Any]) -> None:
        header = unpacked(state)
        if header["format"] != self.format_name:
            raise InputError(f"it is a {header['format']} model, not a {self.format_name} one")
        if header["format_version"] > self.format_version:
            raise InputError(f"its format version {header['format_version']} needs a newer mce_monai")
        self.trained_on = header["trained_on"]
        if (settings := self.upgraded(header["settings"], header["format_version"])) != self.settings:
            self.settings = settings
            self.build()

    def describe(self) -> dict[str, Any]:
        """Give what a result says about the model that made it."""
        file = {"file": self.file_name, "sha256": self.sha256[:12], "format_version": self.format_version}
        return file | {"trained_on": self.trained_on}

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model file. Under `torchrun` the first rank does so, while the others wait."""
        on_first_rank(lambda: save_state(self, Path(path)))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a model file of any released version, in evaluation mode. No code in the file can run."""
        return load_model(path, cls)


def load_model(path: str | PathLike[str], *kinds: type[Any]) -> Any:
    """Read a model file as whichever of the `StoredModel` classes `kinds` has its format.

    Raises:
        InputError: if the file is missing, damaged, or of another format.
    """
    try:
        content = Path(path).read_bytes()
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        stored_format = unpacked(state["_extra_state"])["format"]
        model = next((kind for kind in kinds if kind.format_name == stored_format), kinds[0])()
        model.load_state_dict(state)
    except FileNotFoundError:
        raise InputError(f"{path}: no such model file") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:
        raise InputError(f"{path}: damaged, or not a {kinds[0].format_name} model") from error
    model.file_name, model.sha256 = Path(path).name, hashlib.sha256(content).hexdigest()
    return model.eval()


def _element_count(state: Mapping[str, torch.Tensor], prefix: str) -> int:
    return sum(value.numel() for key, value in state.items() if key.startswith(prefix))


def _count_elements(module: nn.Module, state: dict[str, torch.Tensor], prefix: str, metadata: object) -> None:
    state[prefix + _ELEMENT_COUNT] = torch.tensor(_element_count(state, prefix))


def _check_elements(module: nn.Module, state: dict[str, torch.Tensor], prefix: str, *_: object) -> None:
    """MONAI's `copy_model_state` passes over tensors of another size, which would mix two models' parts unnoticed."""
    expected = state.pop(prefix + _ELEMENT_COUNT, None)
    if expected is not None and expected != _element_count(state, prefix):
        raise InputError("the model is damaged, or its parts come from different files")
