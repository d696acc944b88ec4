"""Jobs that cap, measure or fragment their memory, and rely on what PyTorch then tells them."""

import torch
from models import DEVICE, report_tensors
from pieces import MIB, filled, pieces
from results import choose


def capped() -> None:
    torch.cuda.set_per_process_memory_fraction(3072 * MIB / torch.cuda.get_device_properties(0).total_memory)
    report_tensors(pieces(32))


def most_of_the_card() -> None:
    torch.cuda.set_per_process_memory_fraction(0.95)
    report_tensors(pieces(32))


def shared_pool() -> None:
    """Each graph has two temporaries of up to 64 MiB, which the next graph can use again."""
    source, maxima = filled(64 * MIB, 1), torch.zeros(12, dtype=torch.int32, device=DEVICE)

    def work(index: int) -> None:
        maxima[index] = source[1024 * index :].add(index).mul(3).amax()

    work(0)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    before, pool = torch.cuda.memory_reserved(), torch.cuda.graph_pool_handle()
    graphs = [torch.cuda.CUDAGraph() for _ in maxima]
    for index, graph in enumerate(graphs):
        with torch.cuda.graph(graph, pool):
            work(index)
    scratch = (torch.cuda.memory_reserved() - before) // MIB
    for graph in 2 * graphs:
        graph.replay()
    report_tensors([maxima])
    assert scratch <= 3 * 128, f"the graphs hold {scratch} MiB"


def fragments() -> None:
    """No more than 400 MiB are ever live, but the holes that the first tensors leave are too small for the others."""
    survivors = [filled(MIB // 4, value) for value in range(1600)][::2]
    report_tensors([*survivors, *(filled(MIB, value) for value in range(200))])


def freeing() -> None:
    held, free = pieces(), []
    report_tensors(held)
    for count in reversed(range(len(held) + 1)):
        del held[count:]
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        free.append(torch.cuda.mem_get_info()[0] // MIB)
    assert free == sorted(free), f"the free MiB fell: {free}"


if __name__ == "__main__":
    choose(capped, most_of_the_card, shared_pool, fragments, freeing)
