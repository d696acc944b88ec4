"""Fine-tunes a llama with Hugging Face's Trainer.

`lora` trains adapters on six layers of the 7B model, with batches that are padded to their longest sample and four
of them to a step. It evaluates and saves every 20 steps. `full` trains all of a smaller model, at one length.
"""

import argparse
import tempfile

import torch
from language import build_model, llama_config
from peft import LoraConfig, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from training import conclude, model_parser, start_log
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

IGNORED_LABEL = -100
EVALUATION_BATCHES = 2
SETTINGS = {
    "lora": {
        "gradient_accumulation_steps": 4,
        "eval_strategy": "steps",
        "eval_steps": 20,
        "save_strategy": "steps",
        "save_steps": 20,
    },
    "full": {"gradient_checkpointing": True, "save_strategy": "no"},
}
LENGTHS = {"lora": (64, 512), "full": (1024, 1024)}


class ReportSteps(TrainerCallback):
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options

    def on_train_begin(self, *_: object, **__: object) -> None:
        self.log = start_log(self.options)

    def on_log(self, *_: object, logs: dict[str, float], **__: object) -> None:
        if "loss" in logs:
            self.log.report(logs["loss"])


def make_model(options: argparse.Namespace) -> torch.nn.Module:
    if options.kind == "full":
        return build_model(options, llama_config(options, layers=9, width=2048))
    model = build_model(options, llama_config(options, layers=6, width=4096), torch.bfloat16)
    targets = ["q_proj", "k_proj", "v_proj", "o_proj"]
    return get_peft_model(model, LoraConfig(r=16, lora_dropout=0.05, target_modules=targets, task_type="CAUSAL_LM"))


def make_samples(options: argparse.Namespace, vocabulary: int, batches: int) -> list[torch.Tensor]:
    shortest, longest = (length // 16 if options.toy else length for length in LENGTHS[options.kind])
    lengths = torch.randint(shortest, longest + 1, (batches * options.batch,))
    return list(torch.randint(vocabulary, (int(lengths.sum()),)).split(lengths.tolist()))


def pad(samples: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    labels = pad_sequence(samples, batch_first=True, padding_value=IGNORED_LABEL)
    return {"input_ids": labels.clamp(min=0), "attention_mask": (labels != IGNORED_LABEL).long(), "labels": labels}


def main() -> None:
    parser = model_parser(__doc__, batch=8, toy=True)
    parser.add_argument("kind", choices=SETTINGS)
    parser.add_argument("--gradient-checkpointing", action="store_true", help="have the Trainer checkpoint each layer")
    options = parser.parse_args()

    model = make_model(options)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            **{"gradient_checkpointing": options.gradient_checkpointing, **SETTINGS[options.kind]},
            max_steps=options.steps,
            per_device_train_batch_size=options.batch,
            per_device_eval_batch_size=options.batch,
            seed=options.seed,
            use_cpu=options.toy,
            bf16=True,
            optim="adamw_torch_fused",
            max_grad_norm=1.0,
            logging_steps=1,
            # The filter would report a loss that is not finite as if it were.
            logging_nan_inf_filter=False,
            save_total_limit=1,
            report_to="none",
            disable_tqdm=True,
        )
        vocabulary = model.config.vocab_size
        trainer = Trainer(
            model,
            arguments,
            data_collator=pad,
            train_dataset=make_samples(options, vocabulary, options.steps * arguments.gradient_accumulation_steps),
            eval_dataset=make_samples(options, vocabulary, EVALUATION_BATCHES),
            callbacks=[ReportSteps(options)],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    conclude(options, model, trainer.optimizer)


if __name__ == "__main__":
    main()
