"""Hugging Face's Trainer and generate(), on models with random weights."""

import tempfile
import time

import numpy as np
import torch
import transformers
from models import BATCH, DEVICE, LENGTH, on_host, report_tensors
from results import STEPS, choose, report, run_steps

VOCABULARY = 4096


class ReportLosses(transformers.TrainerCallback):
    start = 0.0

    def on_step_begin(self, *_: object, **__: object) -> None:
        self.start = time.perf_counter()

    def on_log(self, *_: object, logs: dict[str, float], **__: object) -> None:
        if "loss" in logs:
            report([np.array(logs["loss"])], 1000 * (time.perf_counter() - self.start))


def trainer() -> None:
    config = transformers.GPT2Config(n_layer=5, vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0, use_cache=False)
    with torch.device(DEVICE):
        model = transformers.GPT2LMHeadModel(config)
    samples = [{"input_ids": row, "labels": row} for row in torch.randint(VOCABULARY, (BATCH * STEPS, LENGTH))]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=BATCH,
            max_steps=STEPS,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        transformers.Trainer(model, arguments, train_dataset=samples, callbacks=[ReportLosses()]).train()
    report_tensors(model.parameters())


def generate() -> None:
    """The weights take 800 MiB."""
    config = transformers.LlamaConfig(
        num_hidden_layers=12, hidden_size=1024, intermediate_size=4096, num_attention_heads=16, vocab_size=VOCABULARY
    )
    with torch.device(DEVICE):
        model = transformers.LlamaForCausalLM(config).eval()

    def step() -> np.ndarray:
        prompts = torch.randint(3, VOCABULARY, (4, 32), device=DEVICE)
        output = model.generate(
            prompts, max_new_tokens=6, do_sample=False, pad_token_id=0, output_logits=True, return_dict_in_generate=True
        )
        return on_host(torch.stack(output.logits))

    run_steps(step, 3)


if __name__ == "__main__":
    choose(trainer, generate)
