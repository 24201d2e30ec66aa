"""Augmentation of a whole batch on its device. Images are (batch, 3, height, width) floats from 0 to 255."""

import math

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2.functional import equalize


def mirror_half(images: Tensor) -> Tensor:
    return torch.where(_chance(images, 0.5), images.flip(3), images)


def augment(images: Tensor, kind: str) -> Tensor:
    """All but the mirroring, which a one-way network does without."""
    if kind == "mirror":
        return images
    if kind == "paper":
        images = _move(images, scale=0.2, shift=(0.2, 0.1), degrees=15)
        images = torch.where(_chance(images, 0.2), equalize(images.to(torch.uint8)).float(), images)
        return _light(images, 0.2).clamp(0, 255)
    images = _light(_move(images, scale=0.12, shift=(0.08, 0.05), degrees=10), 0.35)
    grey = images.mean(1, keepdim=True)
    images = grey + (images - grey) * (1 + _spread(images, 0.5)) * ~_chance(images, 0.15)
    images = images * (1 + _spread(images, 0.1, channels=3))
    for factor in (2, 3):
        coarse = functional.interpolate(functional.avg_pool2d(images, factor), images.shape[2:], mode="bilinear")
        images = torch.where(_chance(images, 0.15), coarse, images)
    return _cover(images).clamp(0, 255)


def _chance(images: Tensor, probability: float) -> Tensor:
    return torch.rand(len(images), 1, 1, 1, device=images.device) < probability


def _spread(images: Tensor, amount: float, channels: int = 1) -> Tensor:
    return (2 * torch.rand(len(images), channels, 1, 1, device=images.device) - 1) * amount


def _move(images: Tensor, scale: float, shift: tuple[float, float], degrees: float) -> Tensor:
    scale_x, scale_y, shift_x, shift_y, angle = (
        _spread(images, amount).flatten() for amount in (scale, scale, *shift, math.radians(degrees))
    )
    tall = images.shape[2] / images.shape[3]  # the grid runs from -1 to 1 along both sides
    top = torch.stack([angle.cos(), -angle.sin() * tall, 2 * shift_x], 1) / (1 + scale_x[:, None])
    bottom = torch.stack([angle.sin() / tall, angle.cos(), 2 * shift_y], 1) / (1 + scale_y[:, None])
    grid = functional.affine_grid(torch.stack([top, bottom], 1), list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _light(images: Tensor, amount: float) -> Tensor:
    mean = images.mean((1, 2, 3), keepdim=True)
    return ((images - mean) * (1 + _spread(images, amount)) + mean) * (1 + _spread(images, amount))


def _cover(images: Tensor) -> Tensor:
    """Hide a patch, as hair or an earring does."""
    rows, columns = (torch.linspace(-1, 1, length, device=images.device) for length in images.shape[2:])
    inside = ((rows[:, None] - _spread(images, 1)).abs() < 0.3 + _spread(images, 0.15)) & (
        (columns - _spread(images, 1)).abs() < 0.45 + _spread(images, 0.25)
    )
    return torch.where(inside & _chance(images, 0.3), 90 + _spread(images, 80), images)
