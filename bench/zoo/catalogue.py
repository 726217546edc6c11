"""Which networks the benchmark knows."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Network:
    name: str
    """The stem of its files."""
    title: str
    source: str
    """LIBRARY:MODEL. A timm model with a tag after a dot has the trained weights of that tag."""
    size: tuple[int, ...] = (224, 224)
    target: float | None = None
    """For the faster of ONNX Runtime and OpenVINO over Transom, at batch 1."""
    channels: int = 3

    @property
    def label(self) -> str:
        size = "x".join(map(str, self.size))
        return self.title if self.size == (224, 224) else f"{self.title}, {size}"


HEADLINE = (
    Network("resnet18", "ResNet-18", "timm:resnet18.a1_in1k", target=2.0),
    Network("resnet50", "ResNet-50", "timm:resnet50.a1_in1k", target=1.5),
    Network("mobilenetv2", "MobileNet v2", "torchvision:mobilenet_v2", target=1.15),
    Network("mobilenetv3", "MobileNet v3 large", "torchvision:mobilenet_v3_large", target=1.2),
    Network("efficientnet", "EfficientNet-B0", "torchvision:efficientnet_b0", target=1.25),
    Network("shufflenet", "ShuffleNet v2", "torchvision:shufflenet_v2_x1_0", target=1.2),
    Network("densenet", "DenseNet-121", "torchvision:densenet121", target=1.35),
    Network("upscaler", "Upscaler of 16 3x3 layers", "own:upscaler", (160, 160), 3.0),
    Network("convnext", "ConvNeXt-T", "torchvision:convnext_tiny", target=1.05),
    Network("resnetgn", "ResNet v2-50, group norm", "timm:resnetv2_50d_gn", target=1.35),
    Network(
        "deeplab",
        "DeepLab v3 on MobileNet v3",
        "torchvision:deeplabv3_mobilenet_v3_large",
        (320, 320),
        1.4,
    ),
    Network("unet", "U-Net on ResNet-34", "unet:resnet34", (256, 256), 2.1),
    Network("yolov8n", "YOLOv8n", "ultralytics:yolov8n", (640, 640), 1.6),
    Network("yolo11n", "YOLO11n", "ultralytics:yolo11n", (640, 640), 1.35),
    Network("ocrdet", "PaddleOCR detector", "paddleocr:det", (480, 640), 1.5),
    Network("ocrrec", "PaddleOCR recogniser", "paddleocr:rec", (48, 320), 1.05),
)

# The vocoder makes three seconds of speech at 22 kHz, and the extractor reads three at 16 kHz.
SIGNALS_AND_VOLUMES = (
    Network("unet3d", "nnU-Net in 3-D", "monai:DynUNet", (64, 64, 64), 2.0, channels=1),
    Network("r3d18", "R3D-18", "torchvision:r3d_18", (16, 112, 112), 2.0),
    Network("hifigan", "HiFi-GAN", "own:hifigan", (256,), 1.5, channels=80),
    Network("wav2vec2", "wav2vec2's features", "own:wav2vec2", (48000,), 1.1, channels=1),
)


def by_source(text: str) -> Network:
    """Any model of timm or torchvision, as in `timm:dla34` or `torchvision:inception_v3@299`."""
    parts = re.fullmatch(r"((?:timm|torchvision):([\w.]+))(?:@([1-9]\d*))?", text)
    if not parts:
        raise ValueError(f"'{text}' is not timm:MODEL or torchvision:MODEL, with an optional @SIDE")
    side = int(parts[3] or 224)
    return Network(re.sub(r"\W", "_", text).lower(), parts[2], parts[1], (side, side))


# Chosen for the variety of their layers, to show whether a gain holds beyond the headline.
MORE = (
    Network("alexnet", "AlexNet", "torchvision:alexnet"),
    Network("squeezenet", "SqueezeNet 1.1", "torchvision:squeezenet1_1"),
    Network("googlenet", "GoogLeNet", "torchvision:googlenet"),
    Network("inception", "Inception v3", "timm:inception_v3", (299, 299)),
    Network("resnext", "ResNeXt-50", "torchvision:resnext50_32x4d"),
    Network("regnetx", "RegNetX-800MF", "torchvision:regnet_x_800mf"),
    Network("regnety", "RegNetY-400MF", "torchvision:regnet_y_400mf"),
    Network("mnasnet", "MnasNet", "torchvision:mnasnet1_0"),
    Network("mobilenetv1", "MobileNet v1", "timm:mobilenetv1_100"),
    Network("mobilenetv3s", "MobileNet v3 small", "torchvision:mobilenet_v3_small"),
    Network("mobilenetv4", "MobileNet v4 medium", "timm:mobilenetv4_conv_medium"),
    Network("efficientnetv2", "EfficientNet v2-B0", "timm:tf_efficientnetv2_b0"),
    Network("ghostnet", "GhostNet", "timm:ghostnet_100"),
    Network("repvgg", "RepVGG-A0", "timm:repvgg_a0"),
    Network("res2net", "Res2Net-50", "timm:res2net50_26w_4s"),
    Network("dla", "DLA-34", "timm:dla34"),
    Network("hrnet", "HRNet-W18 small", "timm:hrnet_w18_small"),
    Network("xception", "Xception", "timm:legacy_xception", (299, 299)),
    Network("mobilevit", "MobileViT-XS", "timm:mobilevit_xs", (256, 256)),
    Network("convnextv2", "ConvNeXt v2 atto", "timm:convnextv2_atto"),
    Network("vovnet", "VoVNet v2-19", "timm:ese_vovnet19b_dw"),
    Network("cspdarknet", "CSPDarknet-53", "timm:cspdarknet53", (256, 256)),
    Network("lraspp", "LR-ASPP", "torchvision:lraspp_mobilenet_v3_large", (320, 320)),
    Network("fcn", "FCN on ResNet-50", "torchvision:fcn_resnet50"),
)
