"""A compact, one-class Mask R-CNN. Boxes are (x, y, x2, y2) in pixels of the input.

It has the usual parts: backbone, feature pyramid, region proposals, RoIAlign, box head and mask head.
Proposals are the peaks of a heat map instead of anchors after NMS, so every tensor has a fixed shape
and the whole network exports as a plain graph. A further head finds faces, and where each has its ears.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import roi_align

from curate.nets.layers import Normalise, Trunk, conv

PROPOSAL_STRIDE = 8
POOL_STRIDE = 4
CONTEXT = 1.4  # both heads look this far beyond a box, so that they can enlarge it
MASK_SIZE = (48, 32)
PROPOSALS = 6
_PRIOR = (24.0, 44.0)  # width and height of a typical ear
FACE_STRIDE = 16
FACES = 4
_FACE_PRIOR = 64.0  # the height of a typical face


def centre_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def corners(centre: Tensor, size: Tensor) -> Tensor:
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def with_context(boxes: Tensor) -> Tensor:
    centre, size = centre_size(boxes)
    return corners(centre, size * CONTEXT)


def _separable(channels: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(channels, channels, 3, 1, 1, groups=channels, bias=False), conv(channels, channels, 1)
    )


def _cells(maps: Tensor, stride: int) -> Tensor:
    """(rows, columns, 2): the middle of each cell, in pixels."""
    rows, columns = (torch.arange(length, device=maps.device) for length in maps.shape[2:])
    return (torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1) + 0.5) * stride


def peaks(logits: Tensor, values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` highest peaks of each heat map: their heat, and their cells' `values`."""
    heat = logits.sigmoid()[:, None]
    heat, cells = (heat * (functional.max_pool2d(heat, 3, 1, 1) == heat)).flatten(1).topk(count)
    return heat, values.flatten(1, 2).gather(1, cells[..., None].expand(-1, -1, values.shape[-1]))


class Pyramid(NamedTuple):
    """Feature maps, by their stride."""

    p4: Tensor
    p8: Tensor
    p16: Tensor


class FaceHead(nn.Module):
    """A face is seven numbers: its middle, its height, and the middles of its left and its right ear."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.out = nn.Sequential(conv(64, 64), _separable(64)), nn.Conv2d(64, 8, 1)
        weight, bias = self.out.parameters()
        nn.init.normal_(weight, std=0.01)
        bias.data = torch.tensor([-3.0, 0, 0, 0, 0.4, 0, -0.4, 0])

    def forward(self, p16: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each cell: the logit of a face's middle (batch, rows, columns), that face, and the cell's position."""
        output, cells = self.out(self.hidden(p16)).permute(0, 2, 3, 1).float(), _cells(p16, FACE_STRIDE)
        height = output[..., 3:4].clamp(-2, 2).exp() * _FACE_PRIOR
        middle, left, right = (cells + output[..., at : at + 2] * height.detach() for at in (1, 4, 6))
        return output[..., 0], torch.cat([middle, height, left, right], -1), cells


class MaskRCNN(nn.Module):
    prior: Tensor

    def __init__(self, backbone: str = "mobilenet", pretrained: bool = False, faces: bool = False) -> None:
        super().__init__()
        self.normalise = Normalise()
        self.trunk = Trunk(backbone, pretrained)
        c4, c8, c16, c32 = self.trunk.channels
        self.from32, self.from16, self.from8 = conv(c32, 64, 1), conv(c16, 64, 1), conv(c8, 48, 1)
        self.merge16, self.merge8 = conv(64, 48), conv(48, 48)
        self.down8, self.from4 = conv(48, 32, 1), conv(c4, 32, 1)
        self.proposal_head = nn.Sequential(_separable(48), nn.Conv2d(48, 5, 1))
        self.box_head = nn.Sequential(
            conv(32, 32),
            conv(32, 64, stride=2),
            nn.Flatten(),
            nn.Linear(64 * 6 * 4, 128),
            nn.ReLU(),
            nn.Linear(128, 5),
        )
        self.mask_head = nn.Sequential(
            conv(32, 32), conv(32, 32), conv(32, 32), nn.Conv2d(32, 4, 3, padding=1), nn.PixelShuffle(2)
        )
        for layer in (self.proposal_head[-1], self.box_head[-1]):
            weight, bias = layer.parameters()
            nn.init.normal_(weight, std=0.01)
            bias.data = torch.tensor([-3.0, 0, 0, 0, 0])
        self.face_head = FaceHead() if faces else None
        self.register_buffer("prior", torch.tensor(_PRIOR))

    def pyramid(self, pixels: Tensor) -> Pyramid:
        """Height and width must be multiples of 32."""
        c4, c8, c16, c32 = self.trunk(self.normalise(pixels))
        p16 = self.from16(c16) + functional.interpolate(self.from32(c32), scale_factor=2.0)
        p8 = self.merge8(self.from8(c8) + functional.interpolate(self.merge16(p16), scale_factor=2.0))
        p4 = self.from4(c4) + functional.interpolate(self.down8(p8), scale_factor=2.0, mode="bilinear")
        return Pyramid(p4, p8, p16)

    def dense(self, p8: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each cell: the logit of an ear's centre (batch, rows, columns), its box, and its position."""
        output = self.proposal_head(p8).permute(0, 2, 3, 1).float()
        cells = _cells(p8, PROPOSAL_STRIDE)
        size = output[..., 3:].clamp(-3, 3).exp() * self.prior
        return output[..., 0], corners(cells + output[..., 1:3] * PROPOSAL_STRIDE, size), cells

    def pool(self, maps: Tensor, boxes: Tensor, size: tuple[int, int]) -> Tensor:
        """RoIAlign of (batch, count, 4) boxes with their context."""
        index = torch.arange(boxes.shape[0], device=boxes.device).float()[:, None, None].expand_as(boxes[..., :1])
        regions = torch.cat([index, with_context(boxes)], -1).flatten(0, 1)
        pooled = roi_align(maps.float(), regions, size, 1 / POOL_STRIDE, sampling_ratio=1, aligned=True)
        return pooled.contiguous(memory_format=torch.channels_last) if self.training else pooled

    def refine(self, p4: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """The box head: a logit and a better box for each of (batch, count, 4) boxes."""
        output = self.box_head(self.pool(p4, boxes, (12, 8))).float().view(-1, boxes.shape[1], 5)
        centre, size = centre_size(boxes)
        return output[..., 0], corners(
            centre + output[..., 1:3] * size / 5, size * (output[..., 3:].clamp(-4, 4) / 4).exp()
        )

    def segment(self, p4: Tensor, boxes: Tensor) -> Tensor:
        """The mask head: (batch * count, *MASK_SIZE) logits over each box with its context."""
        return self.mask_head(self.pool(p4, boxes, (MASK_SIZE[0] // 2, MASK_SIZE[1] // 2)))[:, 0].float()


class Search(nn.Module):
    """Inference over whole photos: scores (batch, PROPOSALS) and boxes; with a face head, also scores and faces."""

    def __init__(self, net: MaskRCNN) -> None:
        super().__init__()
        self.net = net

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        p4, p8, p16 = self.net.pyramid(pixels)
        heat, boxes = peaks(*self.net.dense(p8)[:2], PROPOSALS)
        logits, boxes = self.net.refine(p4, boxes)
        ears = (heat * logits.sigmoid()).sqrt(), boxes
        if self.net.face_head is None:
            return ears
        face_logits, faces, _ = self.net.face_head(p16)
        return (*ears, *peaks(face_logits, faces, FACES))


class Inspect(nn.Module):
    """Inference on a window around one candidate: its score, its box, and a mask and the region it covers."""

    def __init__(self, net: MaskRCNN) -> None:
        super().__init__()
        self.net = net

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        p4, p8, _ = self.net.pyramid(pixels)
        logits, boxes, _ = self.net.dense(p8)
        row, column = pixels.shape[1] // (2 * PROPOSAL_STRIDE), pixels.shape[2] // (2 * PROPOSAL_STRIDE)
        middle = (slice(None), slice(row - 2, row + 2), slice(column - 1, column + 1))
        weights = (2 * functional.logsigmoid(logits[middle])).flatten(1).softmax(1)
        proposal = (boxes[middle].flatten(1, 2) * weights[..., None]).sum(1, keepdim=True)
        logit, box = self.net.refine(p4, proposal)
        score = (logits[middle].flatten(1).amax(1).sigmoid() * logit[:, 0].sigmoid()).sqrt()
        return score, box[:, 0], self.net.segment(p4, box).sigmoid(), with_context(box[:, 0])
