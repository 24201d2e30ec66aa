"""Views: random cuts of the ears on a batch's canvases, made on its device.

All the geometry of a view is one resampling of its canvas. Coordinates run from -1 to 1 across the ear's rectangle.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from curate.training.recogniser.batch_augment import degraded, random_flags, smooth_noise, uniform
from curate.training.recogniser.canvas import Canvas

_MAX_TURN_RADIANS = math.radians(14)
_MAX_SCALE_CHANGE = 0.17
_MAX_SHIFT_X = 0.16
_MAX_SHIFT_Y = 0.10
# Another viewpoint moves the middle of the ear against its rim, and shears it.
_MAX_BULGE_X = 0.15
_MAX_BULGE_Y = 0.06
_MAX_SHEAR = 0.12
_MAX_WARP_X = 0.14  # the standard deviation of a blended ear's elastic warp
_MAX_WARP_Y = 0.09
_ASPECT_RATIOS = (1, 2.2)  # the range of height over width that a turn allows for
_UNDEGRADED_SHARE = 0.25  # of the views that a teacher embeds


@dataclass(frozen=True)
class Views:
    """A batch of ears, each stretched to one size and facing like a right ear."""

    images: Tensor  # (batch, 3, height, width), from 0 to 255
    heights: Tensor  # (batch, 1, 1, 1): the ears' own heights, in pixels of their photos
    aspect_ratios: Tensor  # (batch, 1, 1, 1): the ears' own heights over their widths

    def fitted(self, size: tuple[int, int], padding: str) -> Tensor:
        """Return the images as a network's input. This is `to_size` for a batch."""
        images = self.images
        if images.shape[2:] != size:
            images = functional.interpolate(images, size, mode="bilinear", antialias=True)
        if padding == "edge":
            x, y = _coordinates(images, size)
            narrowness = self.aspect_ratios * size[1] / size[0]
            images = _resampled(images, x * narrowness.clamp(min=1), y / narrowness.clamp(max=1))
        return images


@torch.no_grad()
def views_of(batch: dict[str, Tensor], canvas: Canvas, with_blends: bool) -> Views:
    """Return a view of each sample. On a canvas without a margin, that is the ear as it is.

    `with_blends` is for a teacher, which can also embed ears that belong to no one: the second half is then made up.
    """
    canvases = batch["canvas"].permute(0, 3, 1, 2).float()
    views = Views(canvases, batch["height"].view(-1, 1, 1, 1), batch["aspect_ratio"].view(-1, 1, 1, 1))
    if not canvas.margin_share:
        return views
    x, y = _moved(*_coordinates(canvases, canvas.view_size), views.aspect_ratios.clamp(*_ASPECT_RATIOS))
    made_up = slice(len(canvases) // 2, None)
    if with_blends:
        x[made_up], y[made_up] = _warped(x[made_up], y[made_up])
    images = _resampled(canvases, x / canvas.scale, y / canvas.scale)
    if not with_blends:
        return replace(views, images=degraded(images, views.heights))
    images[made_up] = _blended(images[made_up])
    is_undegraded = random_flags(images, _UNDEGRADED_SHARE)
    return replace(views, images=torch.where(is_undegraded, images, degraded(images, views.heights)))


def _coordinates(images: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Return the x and the y of the centre of each pixel of an output of this size, as (batch, 1, height, width)."""
    axes = (torch.linspace(-1 + 1 / length, 1 - 1 / length, length, device=images.device) for length in size)
    y, x = (axis.expand(len(images), 1, -1, -1) for axis in torch.meshgrid(*axes, indexing="ij"))
    return x, y


def _resampled(images: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Return the images' values at these coordinates. Beyond an image, its edge is repeated."""
    grid = torch.stack([x[:, 0], y[:, 0]], -1)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _moved(x: Tensor, y: Tensor, aspect_ratios: Tensor) -> tuple[Tensor, Tensor]:
    """Return the coordinates after a random turn, scale, shift and change of viewpoint."""
    angle = uniform(x, _MAX_TURN_RADIANS)
    x, y = angle.cos() * x - angle.sin() * aspect_ratios * y, angle.sin() / aspect_ratios * x + angle.cos() * y
    x = x * (1 + uniform(x, _MAX_SCALE_CHANGE)) + uniform(x, _MAX_SHIFT_X)
    y = y * (1 + uniform(y, _MAX_SCALE_CHANGE)) + uniform(y, _MAX_SHIFT_Y)
    bulge_x = uniform(x, _MAX_BULGE_X) * (1 - x * x).clamp(min=0)
    bulge_y = uniform(y, _MAX_BULGE_Y) * (1 - y * y).clamp(min=0)
    return x + bulge_x, y + bulge_y + uniform(y, _MAX_SHEAR) * x


def _warped(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return the coordinates after an elastic warp of a random strength, which gives an ear another shape."""
    strength = torch.rand(len(x), 1, 1, 1, device=x.device)
    return (
        x + strength * _MAX_WARP_X * smooth_noise(x, cells=(6, 4)),
        y + strength * _MAX_WARP_Y * smooth_noise(y, cells=(6, 4)),
    )


def _blended(images: Tensor) -> Tensor:
    """Return each image mixed with its neighbour in the batch, through a smooth random mask."""
    own_share = (4 * smooth_noise(images, cells=(3, 2)) + 1).sigmoid()
    return torch.lerp(images.roll(1, 0), images, own_share)
