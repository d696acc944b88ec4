"""Trains timm's ConvNeXt under Lightning, in fp16 with a loss scaler and an average of the weights.

Two validation batches follow every 20 steps, and count as a part of the next step.
"""

import argparse

import lightning
import timm
import torch
from timm.utils import ModelEmaV3
from torch.utils.data import DataLoader
from training import build, conclude, device_of, model_parser, start_log

CLASSES = 1000
VALIDATE_EVERY, VALIDATION_BATCHES = 20, 2


class Classifier(lightning.LightningModule):
    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__()
        self.options = options
        self.model = timm.create_model("convnext_atto" if options.toy else "convnext_base", drop_path_rate=0.1)
        self.average = ModelEmaV3(self.model).requires_grad_(False)

    def loss_of(self, model: torch.nn.Module) -> torch.Tensor:
        """The batch is made on the GPU, since the CPU would take longer over it than a step does."""
        side = 32 if self.options.toy else 224
        images = torch.randn(self.options.batch, 3, side, side, device=self.device)
        labels = torch.randint(CLASSES, (self.options.batch,), device=self.device)
        return torch.nn.functional.cross_entropy(model(images), labels)

    def training_step(self, _batch: torch.Tensor) -> torch.Tensor:
        return self.loss_of(self.model)

    def validation_step(self, _batch: torch.Tensor) -> None:
        self.log("validation_loss", self.loss_of(self.average), batch_size=self.options.batch)

    def on_train_start(self) -> None:
        self.steps = start_log(self.options)

    def on_train_batch_end(self, outputs: dict[str, torch.Tensor], *_: object) -> None:
        self.average.update(self.model)
        self.steps.report(outputs["loss"].item())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.model.parameters(), lr=1e-4)


def main() -> None:
    options = model_parser(__doc__, batch=72, toy=True).parse_args()
    classifier = build(options, lambda: Classifier(options))
    trainer = lightning.Trainer(
        accelerator=device_of(options),
        devices=1,
        precision="16-mixed",
        max_epochs=1,
        val_check_interval=min(VALIDATE_EVERY, options.steps),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(classifier, DataLoader(range(options.steps)), DataLoader(range(VALIDATION_BATCHES)))
    conclude(options, classifier, trainer.optimizers[0])


if __name__ == "__main__":
    main()
