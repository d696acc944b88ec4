"""The language models of the jobs whose native peak is about 10 GiB, and their random tokens."""

import argparse

import torch
from training import build, device_of, use_deterministic_algorithms
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedConfig

HEAD_WIDTH = 128
TOY_SIZES = {"num_hidden_layers": 2, "hidden_size": HEAD_WIDTH, "num_attention_heads": 1, "vocab_size": 256}


def llama_config(options: argparse.Namespace, layers: int, width: int) -> LlamaConfig:
    """It has the proportions of the 7B model, whose width is 4096. No token ends a generation."""
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": width // HEAD_WIDTH}
    sizes = TOY_SIZES if options.toy else sizes
    return LlamaConfig(**sizes, intermediate_size=sizes["hidden_size"] * 43 // 16, eos_token_id=None, use_cache=False)


def build_model(
    options: argparse.Namespace, config: PreTrainedConfig, dtype: torch.dtype = torch.float32
) -> torch.nn.Module:
    use_deterministic_algorithms(options)
    # cuDNN's attention plans anew for each length, which would slow a short native run and so flatter huvm.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return build(options, lambda: AutoModelForCausalLM.from_config(config, dtype=dtype))


def random_tokens(options: argparse.Namespace, model: torch.nn.Module, length: int) -> torch.Tensor:
    shape = (options.batch, length // 16 if options.toy else length)
    return torch.randint(model.config.vocab_size, shape, device=device_of(options))
