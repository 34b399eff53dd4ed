"""The DataModule for every data set."""

import pytorch_lightning as pl

from gengap._errors import GengapError
from gengap.data._batches import Batches
from gengap.data._examples import DataSplits
from gengap.data._prepare import add_label_noise, preprocess, random_subset


class DataModule(pl.LightningDataModule):
    """Serves what `load_data` has read: `DataModule(load_data("mnist"), label_noise=0.2)`.

    Args:
        batch_size: Examples in each step, over all devices together.
        label_noise: The fraction of training labels that is redrawn. Test labels stay clean.
        seed: Seeds the label noise and the order of the batches.
        train_size: Train on a fixed random subset of this size.
        crop: Keep a central square of this side.
        mean, std: Inputs become (x − mean) / std.

    `train` and `test` hold the examples as the network gets them.
    """

    def __init__(
        self,
        data: DataSplits,
        *,
        batch_size: int = 50,
        label_noise: float = 0.0,
        seed: int = 0,
        train_size: int | None = None,
        crop: int | None = None,
        mean: float = 0.0,
        std: float = 1.0,
    ) -> None:
        super().__init__()
        if batch_size < 1:
            raise GengapError(f"batch_size is {batch_size}. Choose 1 or more.")
        self.batch_size = batch_size
        self.seed = seed
        self.num_classes = len(data.classes)
        clean = data.train if train_size is None else random_subset(data.train, train_size)
        noisy = add_label_noise(clean, label_noise, self.num_classes, seed)
        self.changed_label_fraction = int((noisy.targets != clean.targets).sum()) / len(clean)
        self.train = preprocess(noisy, crop, mean, std)
        self.test = preprocess(data.test, crop, mean, std)
        self.input_shape = tuple(self.train.inputs.shape[1:])

    def train_dataloader(self) -> Batches:
        return Batches(self.train, self.batch_size, self.seed)

    def test_dataloader(self) -> Batches:
        return Batches(self.test, self.batch_size)
