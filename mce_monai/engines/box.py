"""Training a box network with MONAI's `SupervisedTrainer`."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from monai.engines import SupervisedTrainer
from monai.engines.utils import IterationEvents
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import default_collate

from mce_monai.compiled import chunks, thread_map
from mce_monai.networks.box import BoxNetwork, Targets, one_thread_per_operation
from mce_monai.networks.planes import PlaneNetwork
from mce_monai.networks.slices import SliceNetwork
from mce_monai.networks.views import ViewModel
from mce_monai.ranks import rank_count

Network = BoxNetwork | PlaneNetwork | SliceNetwork | ViewModel


def collate_views(items: Sequence[Any]) -> Any:
    """Stack a batch whose items are single views, or lists of them. MONAI's own collation takes only one of the two."""
    return default_collate([view for item in items for view in (item if isinstance(item, list) else [item])])


class BoxTrainer(SupervisedTrainer):
    """Trains a network on its own loss, with each batch cut into `shards` that run on a thread each.

    Torch's own threads add gradients up in an order that depends on their number. Shards are added in a fixed order,
    so a seed gives the same weights on any number of threads. On a GPU the batch stays whole, and so it does under
    `torchrun`, where `DistributedDataParallel` averages the ranks' gradients.
    """

    network: Network

    def __init__(
        self,
        device: torch.device | str,
        max_epochs: int,
        train_data_loader: Iterable,
        network: Network,
        optimizer: torch.optim.Optimizer,
        shards: int = 2,
        train_handlers: Sequence | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            device,
            max_epochs,
            train_data_loader,
            network.to(device),
            optimizer,
            network.loss,
            train_handlers=train_handlers,
            decollate=False,
            **options,
        )
        # Dropout draws from one generator, in whatever order threads would reach it.
        draws = any(isinstance(layer, torch.nn.Dropout) for layer in network.modules())
        shards = shards if self.state.device.type == "cpu" and not draws and rank_count() == 1 else 1
        self.parallel = DistributedDataParallel(network) if rank_count() > 1 else None
        # The copies share the parameters but keep their own batch statistics.
        shared = {id(parameter): parameter for parameter in network.parameters()}
        self.replicas = [network, *(copy.deepcopy(network, dict(shared)) for _ in range(shards - 1))]

    def run(self) -> None:  # type: ignore[override]
        if self.state.max_epochs > 0:
            with one_thread_per_operation():
                super().run()
        self.network.eval()
        for buffer in self.network.buffers() if self.parallel else ():
            torch.distributed.broadcast(buffer, 0)

    def _iteration(self, engine: SupervisedTrainer, batchdata: dict[str, Any]) -> dict[str, Any]:
        views = batchdata["image"].to(self.state.device)
        targets: Targets = {name: value.to(self.state.device) for name, value in batchdata["label"].items()}
        if self.parallel is None:
            loss = self._backward_in_shards(views, targets)
        else:
            self.optimizer.zero_grad()
            loss = self.loss_function(self.inferer(views, self.parallel.train()), targets)
            loss.backward()
        self.optimizer.step()
        engine.state.output = {"loss": loss.item()}
        engine.fire_event(IterationEvents.MODEL_COMPLETED)
        return engine.state.output

    def _backward_in_shards(self, views: torch.Tensor, targets: Targets) -> torch.Tensor:
        parameters = list(self.network.parameters())

        def shard_gradients(job: tuple[Network, slice]) -> tuple[torch.Tensor, ...]:
            replica, part = job
            loss = self.loss_function(
                self.inferer(views[part], replica.train()), {name: value[part] for name, value in targets.items()}
            )
            loss = loss * (part.stop - part.start) / len(views)
            return (loss.detach(), *torch.autograd.grad(loss, parameters))

        parts = chunks(len(views), -(-len(views) // len(self.replicas)))
        results = thread_map(shard_gradients, zip(self.replicas, parts, strict=False))
        loss, *gradients = (sum(values[1:], values[0]) for values in zip(*results, strict=True))
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        return loss
