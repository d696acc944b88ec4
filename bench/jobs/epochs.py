"""Trains ResNet-50 with a loop as people write it.

An epoch is ten training batches, the last one short, with an update after every second, and then two evaluation
batches. Outputs, losses and gradients outlive their step.
"""

import torch
import torchvision
from training import build, forward_pass, option_parser, run_steps

TRAINING_BATCHES = 10
EPOCH_STEPS = TRAINING_BATCHES + 2


def main() -> None:
    options = option_parser(__doc__, batch=256, steps=5 * EPOCH_STEPS).parse_args()
    model = build(options, torchvision.models.resnet50)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    outputs = loss = torch.empty(0)

    def step(index: int) -> float:
        nonlocal outputs, loss
        position = index % EPOCH_STEPS
        training = position < TRAINING_BATCHES
        batch = max(2, options.batch * 3 // 8) if position == TRAINING_BATCHES - 1 else options.batch
        images = torch.randn(batch, 3, 224, 224, device="cuda")
        labels = torch.randint(1000, (batch,), device="cuda")
        model.train(training)
        with torch.set_grad_enabled(training), forward_pass(options):
            outputs = model(images)
            loss = torch.nn.functional.cross_entropy(outputs, labels)
        if training:
            (loss / 2).backward()
            if position % 2 == 1:
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
        return loss.item()

    run_steps(options, model, optimizer, step)


if __name__ == "__main__":
    main()
