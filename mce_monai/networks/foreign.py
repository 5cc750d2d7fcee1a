"""Anyone's segmentation network behind one call: a torch module, an ONNX or `torch.export` file, or a MONAI bundle."""

import hashlib
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from mce_monai.errors import InputError, one_line
from mce_monai.io.digests import digest
from mce_monai.networks.layers import evaluating

_HALVINGS = 6  # a U-Net of this many levels or fewer takes any picture whose sides are multiples of 2 to that power


@dataclass(frozen=True)
class ForeignNetwork:
    """A network that takes (B, 1, X, Y) floats from 0 to 1, and gives logits of background, cavity and wall."""

    forward: Callable[[torch.Tensor], Any]
    name: str
    sha256: str
    """A hash of its file or its weights; `unknown` if it has neither."""
    input_shape: Sequence[object] = (None,) * 4
    """What it declares of (B, 1, X, Y). Only a whole number binds: pictures are resized to it."""

    def probabilities(self, frames: np.ndarray) -> np.ndarray:
        """Give the (B, classes, h, w) probabilities of (B, H, W) 8-bit frames. They cover the whole of each frame.

        Raises:
            InputError: if the network fails, or gives anything but logits of three classes or more.
        """
        pictures = torch.from_numpy(frames.transpose(0, 2, 1).astype(np.float32, order="C"))[:, None] / 255
        declared = zip(self.input_shape[2:], pictures.shape[2:], strict=True)
        size = [wanted if isinstance(wanted, int) else own for wanted, own in declared]
        try:
            logits = self._logits(pictures, size)
        except Exception:  # most U-Nets halve a picture several times, and fail if a side then becomes odd
            step = 2**_HALVINGS
            try:
                logits = self._logits(pictures, [max(round(side / step), 1) * step for side in size])
            except Exception as error:
                cause = one_line(error)[:200]
                raise InputError(f"the network {self.name} cannot take (B, 1, X, Y) pictures: {cause}") from None
        if logits.ndim != 4 or len(logits) != len(frames) or logits.shape[1] < 3:
            raise InputError(
                f"the network {self.name} must give (B, 3, X, Y) logits of background, cavity and wall, "
                f"not {tuple(logits.shape)}"
            )
        if not logits.isfinite().all():
            raise InputError(f"the network {self.name} gives values that are not finite")
        has_softmax = logits.min() >= 0 and torch.allclose(logits.sum(dim=1), torch.ones(()), atol=1e-2)
        return (logits if has_softmax else logits.softmax(dim=1)).numpy().swapaxes(2, 3)

    def _logits(self, pictures: torch.Tensor, size: list[int]) -> torch.Tensor:
        if size != list(pictures.shape[2:]):
            pictures = functional.interpolate(pictures, size, mode="bilinear", antialias=True)
        fixed = self.input_shape[0] if isinstance(self.input_shape[0], int) else None
        outputs = []
        for batch in pictures.split(fixed or len(pictures)):
            filled = batch[torch.arange(fixed or len(batch)) % len(batch)]
            with torch.inference_mode():
                output = self.forward(filled)
            output = list(output.values()) if isinstance(output, Mapping) else output  # as torchvision's models give
            output = output[0] if isinstance(output, list | tuple) else output  # as under deep supervision
            outputs.append(torch.as_tensor(output).as_subclass(torch.Tensor)[: len(batch)].float().cpu())
        return torch.cat(outputs)


def load_network(network: Path | Callable[..., Any]) -> ForeignNetwork:
    """Take a torch module, or read an `.onnx` file, a `.pt2` file of `torch.export`, or the folder of a MONAI bundle.

    A `.pt2` file and a bundle can run any code, so they must come from a source that is trusted.

    Raises:
        InputError: if the path is none of those, or cannot be read.
    """
    if not isinstance(network, Path):
        weights = network.state_dict().values() if isinstance(network, nn.Module) else ()
        content = hashlib.sha256()
        for tensor in filter(torch.is_tensor, weights):
            content.update(tensor.detach().cpu().double().numpy().tobytes())
        name = getattr(network, "__name__", type(network).__name__)
        return ForeignNetwork(_on_its_device(network), name, content.hexdigest() if weights else "unknown")
    if not network.exists():
        raise InputError(f"{network}: no such network")
    load = _bundle if network.is_dir() else {".onnx": _onnx, ".pt2": _exported}.get(network.suffix.lower())
    if load is None:
        raise InputError(
            f"{network}: a network is an .onnx file, a .pt2 file of torch.export, or a bundle's folder; "
            "weights that were trained here are a model"
        )
    try:
        loaded = load(network)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{network}: the network cannot be read ({one_line(error)[:200]})") from None
    if len(loaded.input_shape) != 4:
        raise InputError(f"{network}: the network must take (B, 1, X, Y), not {len(loaded.input_shape)} axes")
    return loaded


def _on_its_device(network: Callable[..., Any]) -> Callable[[torch.Tensor], Any]:
    def forward(pictures: torch.Tensor) -> Any:
        is_module = isinstance(network, nn.Module)
        weight = next(network.parameters(), pictures) if isinstance(network, nn.Module) else pictures
        with evaluating(network) if is_module else nullcontext():  # type: ignore[arg-type]
            return network(pictures.to(weight))

    return forward


def _onnx(path: Path) -> ForeignNetwork:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4  # a fault is reported once, in our own line
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or its idle threads slow our kernels
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    (entry,) = session.get_inputs()
    # Exporters put large weights beside the graph, as NAME.onnx.data or NAME.onnx_data.
    weights_beside = sorted(file for file in path.parent.iterdir() if file.name.startswith(path.name) and file != path)
    return ForeignNetwork(
        lambda pictures: session.run(None, {entry.name: pictures.numpy()}),
        path.name,
        digest(path, weights_beside),
        entry.shape,
    )


def _exported(path: Path) -> ForeignNetwork:
    torch_log = logging.getLogger("torch.export")
    level = torch_log.level
    torch_log.setLevel(logging.ERROR)  # it would log a traceback before it raises
    try:
        program = torch.export.load(path)
    except Exception:
        raise InputError(
            f"{path}: the network cannot be read; save it with torch.export.save of torch {torch.__version__}"
        ) from None
    finally:
        torch_log.setLevel(level)
    (name,) = program.graph_signature.user_inputs
    example = next(node for node in program.graph.nodes if node.name == name).meta["val"]
    return ForeignNetwork(program.module(), path.name, digest(path), example.shape)


def _bundle(folder: Path) -> ForeignNetwork:
    """Its `network_def` with its weights. Its own transforms do not run."""
    from monai.bundle import ConfigParser

    configs, weights = sorted(folder.glob("configs/inference.*")), folder / "models" / "model.pt"
    if not (configs and weights.is_file()):
        raise InputError(f"{folder}: a bundle needs configs/inference.json or .yaml, and models/model.pt")
    parser = ConfigParser()
    parser.read_config(configs[0])
    parser["bundle_root"] = str(folder)
    sys.path.insert(0, str(folder))  # its network may be a class in its own `scripts`
    try:
        network = parser.get_parsed_content("network_def" if "network_def" in parser else "network")
    finally:
        sys.path.remove(str(folder))
    state = torch.load(weights, map_location="cpu", weights_only=True)
    network.load_state_dict(state.get("model", state))  # MONAI's checkpoint saver may add that level
    size = (None, None)
    if (metadata := folder / "configs" / "metadata.json").is_file():
        inputs = ConfigParser.load_config_file(metadata).get("network_data_format", {}).get("inputs", {})
        size = inputs.get("image", {}).get("spatial_shape", size)
    content = digest(configs[0], weights, metadata, sorted(folder.glob("scripts/**/*.py")))
    return ForeignNetwork(_on_its_device(network), folder.resolve().name, content, (None, 1, *size))
