"""A ResNet backbone, with each batch normalization folded into the preceding convolution.

After the first stage, each convolution is im2col followed by a `Linear`. It is therefore stored, quantized and exported
like any other matrix multiplication, with one activation scale per window, independent of other images in the batch.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytell.convert.towers import IMAGENET_MEAN, IMAGENET_STD
from anytell.runtime.model_directory.config import ConvolutionConfig


class FloatConvolution(nn.Module):
    """A channels-first convolution that is not quantized."""

    def __init__(self, config: ConvolutionConfig) -> None:
        super().__init__()
        self.window = nn.Conv2d(config.inputs, config.outputs, config.size, config.stride, config.size // 2)

    def forward(self, x: Tensor) -> Tensor:  # [batch, channels, height, width]
        return self.window(x)


class Im2ColConvolution(nn.Module):
    """A channels-last convolution of square inputs, computed by a `Linear` so that it can be quantized."""

    def __init__(self, config: ConvolutionConfig) -> None:
        super().__init__()
        self.kernel_size, self.stride = config.size, config.stride
        self.window = nn.Linear(config.size**2 * config.inputs, config.outputs)

    def forward(self, x: Tensor) -> Tensor:  # [batch, height, width, channels]
        size, stride = x.shape[1], self.stride
        if self.kernel_size == 1:
            return self.window(x[:, ::stride, ::stride] if stride > 1 else x)
        padding = self.kernel_size // 2
        x = F.pad(x, (0, 0, padding, padding, padding, padding))
        x = torch.cat([x[:, :, left : left + size : stride] for left in range(self.kernel_size)], dim=3)
        return self.window(torch.cat([x[:, top : top + size : stride] for top in range(self.kernel_size)], dim=3))


class ResidualBlock(nn.Module):
    def __init__(self, configs: list[ConvolutionConfig]) -> None:
        super().__init__()
        convolution_class = FloatConvolution if configs[0].exact else Im2ColConvolution
        self.path = nn.ModuleList(map(convolution_class, configs))
        stride = max(config.stride for config in configs)
        shortcut_config = configs[0]._replace(outputs=configs[-1].outputs, size=1, stride=stride)
        preserves_shape = shortcut_config.inputs == shortcut_config.outputs and stride == 1
        self.shortcut = nn.Identity() if preserves_shape else convolution_class(shortcut_config)

    def forward(self, x: Tensor) -> Tensor:
        residual = x
        for index, convolution in enumerate(self.path):
            residual = convolution(F.relu(residual) if index else residual)
        return F.relu(self.shortcut(x) + residual)


class ResNet(nn.Module):
    """Maps pixels to the last stage's feature map [batch, height, width, channels]."""

    def __init__(self, configs: list[list[ConvolutionConfig]]) -> None:
        super().__init__()
        (stem_config,), *block_configs = configs
        self.stem = FloatConvolution(stem_config)
        self.blocks = nn.ModuleList(map(ResidualBlock, block_configs))
        self.float_block_count = sum(block[0].exact for block in block_configs)

    def forward(self, pixels: Tensor) -> Tensor:  # uint8 [batch, size, size, 3]
        mean = 255 * torch.tensor(IMAGENET_MEAN, device=pixels.device)[:, None, None]
        std = 255 * torch.tensor(IMAGENET_STD, device=pixels.device)[:, None, None]
        x = F.relu(self.stem((pixels.permute(0, 3, 1, 2).float() - mean) / std))
        x = F.max_pool2d(x, 3, stride=2, padding=1)
        for index, block in enumerate(self.blocks):
            x = block(x)
            if index + 1 == self.float_block_count:  # the remaining blocks are channels-last
                x = x.permute(0, 2, 3, 1)
        return x
