"""Trains torchvision's Mask R-CNN on images of varying size, with varying numbers of objects."""

import random

import torch
from torchvision.models.detection import maskrcnn_resnet50_fpn
from training import build, device_of, option_parser, train

CLASSES, MAX_OBJECTS = 91, 12
SIZES = {"min_size": (640, 672, 704, 736, 768, 800), "max_size": 1333}
TOY_SIZES = {"min_size": (64, 96), "max_size": 128, "box_batch_size_per_image": 8}


def random_sample(draw: random.Random, device: str) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    """Each object fills its box."""
    height, width, objects = draw.randint(360, 480), draw.randint(480, 640), draw.randint(1, MAX_OBJECTS)
    masks = torch.zeros(objects, height, width, dtype=torch.uint8, device=device)
    boxes = []
    for mask in masks:
        left, top = draw.randrange(width - 32), draw.randrange(height - 32)
        right, bottom = draw.randint(left + 32, width), draw.randint(top + 32, height)
        mask[top:bottom, left:right] = 1
        boxes.append([left, top, right, bottom])
    target = {
        "boxes": torch.tensor(boxes, dtype=torch.float32, device=device),
        "labels": torch.randint(1, CLASSES, (objects,), device=device),
        "masks": masks,
    }
    return torch.rand(3, height, width, device=device), target


def main() -> None:
    options = option_parser(__doc__, batch=8, toy=True).parse_args()
    sizes = TOY_SIZES if options.toy else SIZES
    model = build(options, lambda: maskrcnn_resnet50_fpn(weights_backbone=None, num_classes=CLASSES, **sizes))
    # Random weights diverge at the usual rate, unless it is warmed up.
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    draw = random.Random(options.seed)

    def compute_loss(_: int) -> torch.Tensor:
        images, targets = zip(*(random_sample(draw, device_of(options)) for _ in range(options.batch)), strict=True)
        return sum(model(list(images), list(targets)).values())

    train(options, model, optimizer, compute_loss)


if __name__ == "__main__":
    main()
