"""Generates text with 19 layers of a 7B llama. A step is one token, and its loss is a sum over that token's logits."""

import torch
from language import build_model, llama_config, random_tokens
from training import conclude, model_parser, start_log

PROMPT_LENGTH, NEW_TOKENS = 128, 48


def main() -> None:
    options = model_parser(__doc__, batch=8, toy=True).parse_args()
    model = build_model(options, llama_config(options, layers=19, width=4096), torch.bfloat16).eval()
    log = start_log(options)

    def report(_tokens: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        log.report(logits.square().sum().item())
        return logits

    while log.count < options.steps:
        model.generate(
            random_tokens(options, model, PROMPT_LENGTH),
            max_new_tokens=min(NEW_TOKENS, options.steps - log.count),
            use_cache=True,
            logits_processor=[report],
        )
    conclude(options, model, None)


if __name__ == "__main__":
    main()
