"""Samples continuations from a llama and then trains on them, in each step, as reinforcement learning does."""

import torch
from language import build_model, llama_config, random_tokens
from training import option_parser, train

PROMPT_LENGTH, NEW_TOKENS = 256, 24


def main() -> None:
    options = option_parser(__doc__, batch=14, toy=True).parse_args()
    model = build_model(options, llama_config(options, layers=10, width=1536))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def compute_loss(_: int) -> torch.Tensor:
        prompts = random_tokens(options, model, PROMPT_LENGTH)
        tokens = model.eval().generate(prompts, max_new_tokens=NEW_TOKENS, do_sample=True, use_cache=True)
        # Autocast has kept the weights that it cast for generating, and they would pass no gradient back.
        torch.clear_autocast_cache()
        return model.train()(input_ids=tokens, labels=tokens).loss

    train(options, model, optimizer, compute_loss)


if __name__ == "__main__":
    main()
