"""PyTorch's other ways to launch a step: compiled, captured in a graph, and over NCCL."""

import ctypes
import signal

import numpy as np
import torch
from models import DEVICE, WIDTH, loss_of, on_host, random_batch, report_tensors, train, transformer
from results import choose, run_steps
from torch import Tensor, nn

PR_SET_PDEATHSIG = 1


def compiled() -> None:
    model = transformer()
    # The blocks are alike, so one compilation serves them all.
    for block in model:
        block.compile(fullgraph=True)
    train(model, lambda: model(random_batch().requires_grad_()))


def reduce_overhead() -> None:
    with torch.device(DEVICE):
        layers = [(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)) for _ in range(6)]
    model = nn.Sequential(*(nn.Sequential(*layer) for layer in layers))
    train(torch.compile(model, mode="reduce-overhead", fullgraph=True), steps=6)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"], "the compiler made no CUDA graph"


def graph() -> None:
    model, batch = transformer(), random_batch()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, capturable=True)

    def update() -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(model(batch))
        loss.backward()
        optimizer.step()
        return loss.detach()

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        update()
        update()
    torch.cuda.current_stream().wait_stream(side)
    optimizer.zero_grad()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        loss = update()

    def step() -> np.ndarray:
        batch.copy_(random_batch())
        captured.replay()
        return on_host(loss)

    run_steps(step, 4)
    report_tensors(model.parameters())


def ddp() -> None:
    # A worker would outlive a torchrun that is killed for taking too long.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
    torch.distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
    train(nn.parallel.DistributedDataParallel(transformer(), device_ids=[0]))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    choose(compiled, reduce_overhead, graph, ddp)
