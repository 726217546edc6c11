"""The catalogue's networks in PyTorch, ready for export."""

import os
import tempfile

import torch
from torch import nn

from zoo.catalogue import Network
from zoo.pictures import PHOTOGRAPHS, inputs
from zoo.speech import hifi_gan, wav2vec2_features

BatchNorm = nn.BatchNorm2d | nn.BatchNorm3d


class Upscaler(nn.Module):
    """The shape of Real-ESRGAN's compact network for video, which enlarges four times."""

    def __init__(self, layers: int = 16, width: int = 64, scale: int = 4) -> None:
        super().__init__()
        self.body, self.enlarge = nn.Sequential(), nn.Upsample(scale_factor=scale)
        for channels in [3] + [width] * layers:
            self.body.extend([nn.Conv2d(channels, width, 3, padding=1), nn.PReLU(width)])
        self.body.extend([nn.Conv2d(width, 3 * scale**2, 3, padding=1), nn.PixelShuffle(scale)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.body(x) + self.enlarge(x)
        return result


class MainOutput(nn.Module):
    """torchvision's segmenters return a dictionary."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.model(x)["out"]
        return result


def _randomise(model: nn.Module, network: Network, shift: float = 0) -> nn.Module:
    """Every branch matters, values keep their size, and a ReLU passes about half of them."""
    model.eval()
    for module in model.modules():
        if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d) and module.weight.requires_grad:
            nn.init.kaiming_uniform_(module.weight)
        elif isinstance(module, BatchNorm | nn.InstanceNorm3d | nn.GroupNorm | nn.LayerNorm):
            # A norm that starts at zero ends a residual branch, and stays small in training.
            nn.init.uniform_(module.weight, *((0.5, 1) if module.weight.any() else (0.1, 0.4)))
            nn.init.uniform_(module.bias, shift - 0.3, shift + 0.3)
        if isinstance(module, BatchNorm):
            module.reset_running_stats()
            module.train().momentum = None
    for name, parameter in model.named_parameters():
        # Layer scales and the like start at or near zero, which would leave their branches dead.
        if not name.endswith("bias") and parameter.abs().max() < 1e-4:
            nn.init.uniform_(parameter, 0.1, 0.4)
    if any(module.training for module in model.modules()):
        with torch.no_grad():
            model(torch.from_numpy(inputs(network, len(PHOTOGRAPHS))))
    return model.eval()


def _timm(name: str, network: Network) -> nn.Module:
    import timm

    if not timm.is_model(name):
        raise SystemExit(f"timm has no model '{name}'")
    trained = "." in name
    model = timm.create_model(name, pretrained=trained, exportable=True).eval()
    deployed: nn.Module = timm.utils.reparameterize_model(
        model if trained else _randomise(model, network)
    )
    return deployed


def _torchvision(name: str, network: Network) -> nn.Module:
    from torchvision import models

    if name in models.list_models(models.segmentation):
        return _randomise(MainOutput(models.get_model(name, weights_backbone=None)), network)
    if name not in models.list_models(models) + models.list_models(models.video):
        raise SystemExit(f"torchvision has no classifier or segmenter '{name}'")
    return _randomise(models.get_model(name), network)


def _unet(encoder: str, network: Network) -> nn.Module:
    from segmentation_models_pytorch import Unet

    return _randomise(Unet(encoder, encoder_weights=None), network)


def _monai(name: str, network: Network) -> nn.Module:
    """As nnU-Net plans it for such a patch: it halves the sides down to 4."""
    from monai.networks import nets

    filters = (32, 64, 128, 256, 320)
    halvings = [2] * (len(filters) - 1)
    model = getattr(nets, name)(
        spatial_dims=3,
        in_channels=network.channels,
        out_channels=3,
        kernel_size=[3] * len(filters),
        strides=[1, *halvings],
        upsample_kernel_size=halvings,
        filters=filters,
    )
    return _randomise(model, network)


def _own(name: str, network: Network) -> nn.Module:
    if name == "hifigan":
        # With larger weights than PyTorch's first ones, its sums would saturate the last tanh.
        return hifi_gan(network.channels)
    return _randomise(Upscaler() if name == "upscaler" else wav2vec2_features(), network)


def _ultralytics(name: str, network: Network) -> nn.Module:
    """Set up as its own exporter does."""
    with tempfile.TemporaryDirectory() as settings:
        # Offline, it sends no analytics and looks for no updates.
        os.environ.update(
            YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=settings
        )
        from ultralytics.nn.modules import C2f
        from ultralytics.nn.tasks import DetectionModel

        model = DetectionModel(f"{name}.yaml", verbose=False)
    # Around zero, each swish widens the gap between faint and strong values. After some eighty of
    # them, rounding alone would set any two runtimes further apart than the check allows.
    _randomise(model, network, shift=1)
    head = model.model[-1]
    # Untrained scores are all under 1e-3, where ONNX Runtime's sigmoid has too few right digits
    # to check others by. A trained detector's best scores are of the order of one.
    for classifier in head.cv3:
        nn.init.constant_(classifier[-1].bias, -1)
    head.export, head.format = True, "onnx"
    for module in model.modules():
        if isinstance(module, C2f):
            module.forward = module.forward_split
    fused: nn.Module = model.fuse(verbose=False)
    return fused


def build(network: Network) -> nn.Module:
    torch.manual_seed(0)
    library, _, name = network.source.partition(":")
    makers = {
        "own": _own,
        "monai": _monai,
        "timm": _timm,
        "torchvision": _torchvision,
        "unet": _unet,
        "ultralytics": _ultralytics,
    }
    model = makers[library](name, network).eval()
    # What a model computes on its first call, such as YOLO's anchors, is then exported as data.
    with torch.no_grad():
        model(torch.from_numpy(inputs(network, 1)))
    return model
