"""Trains a torchvision classifier on random 224 x 224 images, with SGD and momentum."""

import torch
import torchvision
from training import build, option_parser, train


def main() -> None:
    parser = option_parser(__doc__, batch=256)
    parser.add_argument("model", help="a torchvision name, such as resnet101 or vgg16")
    parser.add_argument("--compile", action="store_true", help="run the model under torch.compile")
    options = parser.parse_args()

    model = build(options, lambda: torchvision.models.get_model(options.model))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    forward = torch.compile(model) if options.compile else model

    def compute_loss(_: int) -> torch.Tensor:
        images = torch.randn(options.batch, 3, 224, 224, device="cuda")
        labels = torch.randint(1000, (options.batch,), device="cuda")
        return torch.nn.functional.cross_entropy(forward(images), labels)

    train(options, model, optimizer, compute_loss)


if __name__ == "__main__":
    main()
