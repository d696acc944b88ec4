"""Trains a language model on random tokens, with AdamW."""

import random

import torch
from training import build, option_parser, train, use_deterministic_algorithms
from transformers import (
    BertConfig,
    BertForMaskedLM,
    GPT2Config,
    GPT2LMHeadModel,
    LlamaConfig,
    LlamaForCausalLM,
    MixtralConfig,
    MixtralForCausalLM,
)


def gpt2() -> torch.nn.Module:
    return GPT2LMHeadModel(GPT2Config(n_layer=24, n_embd=1024, n_head=16, vocab_size=50304, use_cache=False))


def llama() -> torch.nn.Module:
    config = LlamaConfig(
        num_hidden_layers=22,
        hidden_size=2048,
        intermediate_size=5632,
        num_attention_heads=32,
        num_key_value_heads=4,
        use_cache=False,
    )
    return LlamaForCausalLM(config)


def bert() -> torch.nn.Module:
    config = BertConfig(num_hidden_layers=24, hidden_size=1024, intermediate_size=4096, num_attention_heads=16)
    config.vocab_size = 30528
    return BertForMaskedLM(config)


def experts(implementation: str = "grouped_mm") -> torch.nn.Module:
    """A small Mixtral. `grouped_mm` builds a table of pointers for each launch, and `eager` loops over the experts."""
    config = MixtralConfig(
        num_hidden_layers=8,
        hidden_size=1024,
        intermediate_size=3584,
        num_attention_heads=16,
        num_key_value_heads=4,
        use_cache=False,
        experts_implementation=implementation,
    )
    return MixtralForCausalLM(config).to(torch.bfloat16)


# How to make each model, its batch, and the lengths that its steps take in turn.
MODELS = {
    "gpt2": (gpt2, 16, [1024]),
    "llama": (llama, 4, [2048]),
    "bert": (bert, 32, [512, 384, 448, 320, 512, 416]),
    "experts": (experts, 8, [1024]),
    "experts-loop": (lambda: experts("eager"), 8, [1024]),
}


def main() -> None:
    parser = option_parser(__doc__, batch=0)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--random-lengths", action="store_true", help="draw each length, from 5/8 of the longest up")
    options = parser.parse_args()

    use_deterministic_algorithms(options)
    make, batch, lengths = MODELS[options.model]
    model = build(options, make).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    draw = random.Random(options.seed)
    longest = max(lengths)

    def compute_loss(index: int) -> torch.Tensor:
        length = draw.randint(longest * 5 // 8, longest) if options.random_lengths else lengths[index % len(lengths)]
        tokens = torch.randint(model.config.vocab_size, (options.batch or batch, length), device="cuda")
        return model(input_ids=tokens, labels=tokens).loss

    train(options, model, optimizer, compute_loss)


if __name__ == "__main__":
    main()
