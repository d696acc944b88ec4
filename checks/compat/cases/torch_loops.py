"""What training loops do around their steps."""

import io

import torch
from models import BATCH, DEVICE, LENGTH, WIDTH, random_batch, train, transformer
from results import STEPS, choose
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset


def data_loader() -> None:
    model = transformer()
    samples = TensorDataset(torch.randn(BATCH * STEPS, LENGTH, WIDTH))
    batches = iter(DataLoader(samples, BATCH, shuffle=True, num_workers=2, pin_memory=True))
    train(model, lambda: model(next(batches)[0].to(DEVICE, non_blocking=True)))


def side_stream() -> None:
    model, side = transformer(), torch.cuda.Stream()

    def fetch() -> Tensor:
        with torch.cuda.stream(side):
            return torch.randn(BATCH, LENGTH, WIDTH).pin_memory().to(DEVICE, non_blocking=True).tanh()

    ahead = fetch()

    def forward() -> Tensor:
        nonlocal ahead
        torch.cuda.current_stream().wait_stream(side)
        batch, ahead = ahead, fetch()
        batch.record_stream(torch.cuda.current_stream())
        return model(batch)

    train(model, forward)


def resume() -> None:
    file = io.BytesIO()
    for resuming in (False, True):
        model = transformer()
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        if resuming:
            file.seek(0)
            saved = torch.load(file)
            model.load_state_dict(saved.pop("model"))
            optimizer.load_state_dict(saved.pop("optimizer"))
        train(model, optimizer=optimizer, steps=STEPS // 2)
        if not resuming:
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, file)


def out_of_memory() -> None:
    model = transformer()

    def forward() -> Tensor:
        output = model(random_batch())
        try:
            torch.empty(2**42, dtype=torch.uint8, device=DEVICE)
        except torch.OutOfMemoryError:
            torch.cuda.empty_cache()
            return output
        raise AssertionError("4 TiB were granted")

    train(model, forward, steps=4)


if __name__ == "__main__":
    choose(data_loader, side_stream, resume, out_of_memory)
