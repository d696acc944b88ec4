"""Trains the smallest GPT-2 under torch.compile, with fused AdamW."""

from collections.abc import Callable

import torch
from language import TOY_SIZES, build_model, random_tokens
from training import forward_pass, option_parser, run_steps
from transformers import GPT2Config

LENGTH = 1024
NO_DROPOUT = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}

Update = Callable[[], torch.Tensor]


def capture(update: Update) -> Update:
    """Makes two updates first, since compiling and the optimizer's first step cannot be captured."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        update()
        update()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = update()

    def replay() -> torch.Tensor:
        graph.replay()
        return loss

    return replay


def main() -> None:
    parser = option_parser(__doc__, batch=18, toy=True)
    parser.add_argument("--graph", action="store_true", help="launch the whole step as one CUDA graph")
    options = parser.parse_args()
    if options.graph and options.toy:
        parser.error("--graph needs a GPU, and --toy runs on the CPU")

    sizes = TOY_SIZES if options.toy else {"vocab_size": 50304}
    config = GPT2Config(**sizes, **NO_DROPOUT, bos_token_id=None, eos_token_id=None, use_cache=False)
    model = build_model(options, config).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True, capturable=options.graph)
    tokens = random_tokens(options, model, LENGTH)

    @torch.compile(fullgraph=True)
    def compute_loss(tokens: torch.Tensor) -> torch.Tensor:
        logits = model(input_ids=tokens).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens.roll(-1, 1).flatten())

    def update() -> torch.Tensor:
        with forward_pass(options):
            loss = compute_loss(tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    launch = capture(update) if options.graph else update

    def step(_: int) -> float:
        tokens.copy_(random_tokens(options, model, LENGTH))
        return launch().item()

    run_steps(options, model, optimizer, step)


if __name__ == "__main__":
    main()
