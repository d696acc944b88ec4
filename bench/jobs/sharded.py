"""Trains a llama under FSDP2 with one rank, in mixed precision."""

import torch
from language import build_model, llama_config, random_tokens
from torch import distributed
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from training import device_of, option_parser, train

LENGTH = 1024


def main() -> None:
    options = option_parser(__doc__, batch=4, toy=True).parse_args()
    model = build_model(options, llama_config(options, layers=12, width=1536)).train()
    backend = "gloo" if options.toy else "nccl"
    distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
    mesh = distributed.init_device_mesh(device_of(options), (1,))
    precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh, mp_policy=precision)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def compute_loss(_: int) -> torch.Tensor:
        tokens = random_tokens(options, model, LENGTH)
        return model(input_ids=tokens, labels=tokens).loss

    train(options, model, optimizer, compute_loss)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
