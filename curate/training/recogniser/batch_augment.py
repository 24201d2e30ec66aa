"""Augmentation of a whole batch on its device. Images are (batch, 3, height, width) floats from 0 to 255."""

import math

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2.functional import equalize

_EQUALISED_SHARE = 0.2  # of the samples, in the paper's augmentation
# The shares of the samples that get each effect of the strong augmentation.
_GREY_SHARE = 0.15
_UNEVENLY_LIT_SHARE = 0.5
_COVERED_SHARE = 0.35
_COARSE_SHARE = 0.14  # for each of the heights below
_COARSE_HEIGHTS_PIXELS = (24, 34, 48)
_COARSE_WIDTH_PER_HEIGHT = 0.6
_MIN_SHRINKING_FACTOR = 1.2  # an ear that is hardly larger than a coarse height is not shrunk to it
_MEAN_NOISE_LEVELS = 3  # of 255


def random_flags(images: Tensor, probability: float) -> Tensor:
    """Return one boolean for each image, true with the given probability."""
    return torch.rand(len(images), 1, 1, 1, device=images.device) < probability


def uniform(images: Tensor, amount: float, channels: int = 1) -> Tensor:
    """Return a uniform random value within ± `amount` for each image, or for each of its channels."""
    return (2 * torch.rand(len(images), channels, 1, 1, device=images.device) - 1) * amount


def smooth_noise(images: Tensor, cells: tuple[int, int]) -> Tensor:
    """Return a smooth random map for each image: normal values on a grid of `cells`, interpolated to its size."""
    values = torch.randn(len(images), 1, *cells, device=images.device)
    return functional.interpolate(values, images.shape[2:], mode="bilinear", align_corners=True)


def mirror_half(images: Tensor) -> Tensor:
    """Return the images, each mirrored with a probability of one half."""
    return torch.where(random_flags(images, 0.5), images.flip(3), images)


def as_in_the_paper(images: Tensor) -> Tensor:
    """Return the images with the VGGFace-Ear paper's augmentation, except mirroring, which a one-way network omits."""
    images = _random_affine(images, scale=0.2, shift=(0.2, 0.1), degrees=15)
    images = torch.where(random_flags(images, _EQUALISED_SHARE), equalize(images.to(torch.uint8)).float(), images)
    return _jitter_light(images, amount=0.2).clamp(0, 255)


def degraded(images: Tensor, ear_heights: Tensor) -> Tensor:
    """Return the images with other light and colour, and some partly covered or at a lower resolution.

    `ear_heights` are in pixels of the ears' photos.
    """
    images = _jitter_colour(_jitter_light(images, amount=0.35), saturation=0.5, cast=0.1, log_gamma=0.4)
    log_gain = 0.25 * smooth_noise(images, cells=(3, 2))
    images = torch.where(random_flags(images, _UNEVENLY_LIT_SHARE), images * log_gain.exp(), images)
    return _lower_resolution(_cover(images), ear_heights).clamp(0, 255)


def _random_affine(images: Tensor, scale: float, shift: tuple[float, float], degrees: float) -> Tensor:
    scale_x, scale_y, shift_x, shift_y, angle = (
        uniform(images, amount).flatten() for amount in (scale, scale, *shift, math.radians(degrees))
    )
    aspect_ratio = images.shape[2] / images.shape[3]  # the grid runs from -1 to 1 along both sides
    top = torch.stack([angle.cos(), -angle.sin() * aspect_ratio, 2 * shift_x], 1) / (1 + scale_x[:, None])
    bottom = torch.stack([angle.sin() / aspect_ratio, angle.cos(), 2 * shift_y], 1) / (1 + scale_y[:, None])
    grid = functional.affine_grid(torch.stack([top, bottom], 1), list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _jitter_light(images: Tensor, amount: float) -> Tensor:
    """Return the images with random contrast and brightness, each within 1 ± `amount`."""
    mean = images.mean((1, 2, 3), keepdim=True)
    return ((images - mean) * (1 + uniform(images, amount)) + mean) * (1 + uniform(images, amount))


def _jitter_colour(images: Tensor, saturation: float, cast: float, log_gamma: float) -> Tensor:
    """Return the images with random saturation, colour cast and gamma, each changed by up to the given amount."""
    grey = images.mean(1, keepdim=True)
    saturated = grey + (images - grey) * (1 + uniform(images, saturation))
    images = torch.where(random_flags(images, _GREY_SHARE), grey, saturated) * (1 + uniform(images, cast, channels=3))
    return 255 * (images.clamp(1, 255) / 255) ** uniform(images, log_gamma).exp()


def _cover(images: Tensor) -> Tensor:
    """Return the images, some with patches hidden as if by hair. The hair is another image, dark and upside down."""
    opacity = ((smooth_noise(images, cells=(4, 3)) - 0.75) * 7).sigmoid() * random_flags(images, _COVERED_SHARE)
    hair = images.roll(1, 0).flip(2) * (0.45 + uniform(images, 0.35))
    return torch.lerp(images, hair, opacity)


def _lower_resolution(images: Tensor, ear_heights: Tensor) -> Tensor:
    """Return the images, some shrunk to the size of a distant ear, given noise, and enlarged again."""
    for height in _COARSE_HEIGHTS_PIXELS:
        size = (height, round(height * _COARSE_WIDTH_PER_HEIGHT))
        coarse = functional.interpolate(images, size, mode="bilinear", antialias=True)
        coarse = coarse + torch.randn_like(coarse[:, :1]) * _MEAN_NOISE_LEVELS * (1 + uniform(images, 1))
        is_coarse = random_flags(images, _COARSE_SHARE) & (ear_heights > height * _MIN_SHRINKING_FACTOR)
        images = torch.where(is_coarse, functional.interpolate(coarse, images.shape[2:], mode="bilinear"), images)
    return images
