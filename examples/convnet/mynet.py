"""A user's network. gengap passes `input_shape` and `num_classes`, because it names them."""

from torch import Tensor, nn


class ConvNet(nn.Module):
    def __init__(
        self, input_shape: tuple[int, ...], num_classes: int, width: int = 16, dropout: float = 0.0
    ) -> None:
        super().__init__()
        channels, rows, columns = input_shape
        self.features = nn.Sequential(
            nn.Conv2d(channels, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(width * (rows // 2) * (columns // 2), num_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.output(self.dropout(self.features(images).flatten(1)))
