"""Two networks for speech, written from their papers."""

import torch
from torch import nn

# HiFi-GAN's leaky ReLUs have this slope.
SLOPE = 0.1


class DilatedBlock(nn.Module):
    """Three residual pairs of convolutions, whose first has the dilation 1, 3 or 5."""

    def __init__(self, channels: int, taps: int) -> None:
        super().__init__()
        self.pairs = nn.ModuleList(
            nn.Sequential(
                nn.LeakyReLU(SLOPE),
                nn.Conv1d(channels, channels, taps, padding=step * (taps // 2), dilation=step),
                nn.LeakyReLU(SLOPE),
                nn.Conv1d(channels, channels, taps, padding=taps // 2),
            )
            for step in (1, 3, 5)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for pair in self.pairs:
            x = pair(x) + x
        return x


class MeanOfBlocks(nn.Module):
    """The paper's multi-receptive field fusion."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(DilatedBlock(channels, taps) for taps in (3, 7, 11))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        total: torch.Tensor = self.blocks[0](x)
        for block in self.blocks[1:]:
            total = total + block(x)
        return total / len(self.blocks)


def hifi_gan(bands: int, channels: int = 256) -> nn.Sequential:
    """The generator of Kong, Kim and Bae (2020), which makes 256 samples of each mel frame."""
    layers = nn.Sequential(nn.Conv1d(bands, channels, 7, padding=3))
    for rate in (8, 8, 2, 2):
        enlarge = nn.ConvTranspose1d(channels, channels // 2, 2 * rate, rate, padding=rate // 2)
        channels //= 2
        layers.extend([nn.LeakyReLU(SLOPE), enlarge, MeanOfBlocks(channels)])
    return layers.extend([nn.LeakyReLU(), nn.Conv1d(channels, 1, 7, padding=3), nn.Tanh()])


def wav2vec2_features(channels: int = 512) -> nn.Sequential:
    """The feature extractor of the base model of Baevski et al. (2020): a vector for each 20 ms."""
    layers = nn.Sequential(
        nn.Conv1d(1, channels, 10, 5, bias=False), nn.GroupNorm(channels, channels), nn.GELU()
    )
    for taps in (3, 3, 3, 3, 2, 2):
        layers.extend([nn.Conv1d(channels, channels, taps, 2, bias=False), nn.GELU()])
    return layers
