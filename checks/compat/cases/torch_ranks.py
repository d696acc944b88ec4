"""Two ranks under torchrun that share one card, and run real collectives. The first prints the results of both."""

import ctypes
import os
import signal
from collections.abc import Callable

import numpy as np
import torch
from models import DEVICE, loss_of, on_host, random_batch, transformer
from results import choose, report, run_steps
from torch import Tensor, distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

PR_SET_PDEATHSIG = 1
STEPS = 16


def local_part(weight: Tensor) -> Tensor:
    return weight.to_local() if isinstance(weight, DTensor) else weight


def train_together(distribute: Callable[[nn.Sequential], nn.Module]) -> None:
    # A worker would outlive a torchrun that is killed for taking too long.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
    rank = int(os.environ["RANK"])
    # NCCL refuses two ranks on one card, unless it takes them to be on two machines.
    os.environ["NCCL_HOSTID"] = f"rank{rank}"
    torch.cuda.set_device(0)
    distributed.init_process_group("nccl", device_id=torch.device(DEVICE, 0))
    host = distributed.new_group(backend="gloo")
    model = distribute(transformer())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    # Each rank has its own batches, so a collective that went wrong would show.
    torch.manual_seed(1 + rank)

    def of_both(tensor: Tensor) -> np.ndarray:
        parts = [torch.empty(tensor.shape) for _ in range(distributed.get_world_size())]
        distributed.all_gather(parts, tensor.detach().cpu(), host)
        return on_host(torch.stack(parts))

    def step() -> np.ndarray:
        # Only the first rank waits for its turn. The other would spin on the card until then.
        distributed.barrier(host)
        loss = loss_of(model(random_batch()))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return of_both(loss)

    if rank == 0:
        run_steps(step, STEPS)
    else:
        for _ in range(STEPS):
            step()
    weights = [of_both(local_part(weight)) for weight in model.parameters()]
    if rank == 0:
        report(weights)
    distributed.destroy_process_group()


def ddp() -> None:
    train_together(nn.parallel.DistributedDataParallel)


def fsdp() -> None:
    def shard(model: nn.Sequential) -> nn.Module:
        mesh = distributed.init_device_mesh(DEVICE, (distributed.get_world_size(),))
        for module in (*model, model):
            fully_shard(module, mesh=mesh)
        return model

    train_together(shard)


if __name__ == "__main__":
    choose(ddp, fsdp)
