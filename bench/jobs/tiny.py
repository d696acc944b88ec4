"""Launches kernels that do next to nothing, so that a step's time is the cost of its launches."""

import torch
from training import build, option_parser, run_steps


def main() -> None:
    options = option_parser(f"{__doc__} The batch is the number of launches.", batch=10_000).parse_args()
    model = build(options, lambda: torch.nn.Linear(1024, 1024))
    # A corner of a tensor that is large enough to be paged.
    corner = model.weight.detach()[0, :32]

    def step(_: int) -> float:
        for _launch in range(options.batch):
            corner.add_(1)
        return corner[0].item()

    run_steps(options, model, torch.optim.SGD(model.parameters()), step)


if __name__ == "__main__":
    main()
