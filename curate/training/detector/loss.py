"""The losses of the compact Mask R-CNN."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss, roi_align

from curate.nets.mask_rcnn import FACE_STRIDE, MASK_SIZE, MaskRCNN, centre_size, corners, peaks, with_context
from curate.training.loop import Objective

_FACE_WEIGHT = 0.5  # the ears come first


def _iou(boxes: Tensor, truth: Tensor) -> Tensor:
    """(batch, boxes, truths) overlaps."""
    a, b = boxes[:, :, None], truth[:, None]
    shared = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0).prod(-1)
    return shared / (centre_size(a)[1].prod(-1) + centre_size(b)[1].prod(-1) - shared)


def _jitter(boxes: Tensor, spread: float) -> Tensor:
    centre, size = centre_size(boxes)
    return corners(
        centre + torch.randn_like(size) * size * spread, size * (torch.randn_like(size) * spread * 1.5).exp()
    )


def _weighted(losses: Tensor, weights: Tensor) -> Tensor:
    return (losses * weights).sum() / weights.sum().clamp(min=1e-3)


def _heat_loss(
    logits: Tensor, cells: Tensor, centre: Tensor, spread: Tensor, trust: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss of a heat map against a bump on each slot. Also each cell's slot, and its weight in that slot's box."""
    bumps = (-(((cells[None, :, None] - centre[:, None]) / spread[:, None]) ** 2).sum(-1) / 2).exp()
    bumps = bumps / bumps.amax(1, keepdim=True).clamp(min=1e-6)
    target, slot = (bumps * (trust > 0)[:, None]).max(-1)
    counted = ((bumps * (trust < 0)[:, None]).amax(-1) < 0.02) | (target > 0.1)
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    loss = (entropy * (logits.sigmoid() - target) ** 2 * counted).sum() / (trust > 0).sum().clamp(min=1)
    weights = (target > 0.2) * target / bumps.sum(1).gather(1, slot).clamp(min=1) * trust.gather(1, slot)
    return loss, slot, weights


def _face_losses(logits: Tensor, faces: Tensor, cells: Tensor, truth: Tensor, trust: Tensor) -> dict[str, Tensor]:
    """An ear that is not to be seen has NaN for its place."""
    spread = (truth[..., 2:3] / 6).clamp(min=FACE_STRIDE / 2)
    heat, slot, weights = _heat_loss(logits.flatten(1), cells.flatten(0, 1), truth[..., :2], spread, trust)
    matched = truth.gather(1, slot[..., None].expand(-1, -1, truth.shape[-1]))
    errors = (faces.flatten(1, 2) - matched.nan_to_num()).abs() / matched[..., 2:3]
    weights = weights[..., None] * matched.isfinite()
    return {
        "face_heat": _FACE_WEIGHT * heat,
        "face": 2 * _FACE_WEIGHT * _weighted(errors[..., :3], weights[..., :3]),
        "face_ears": 6 * _FACE_WEIGHT * _weighted(errors[..., 3:], weights[..., 3:]),
    }


class DetectorObjective(Objective):
    """A batch holds `pixels`, and per slot `boxes`, `masks` and `weights`; likewise `faces` and `face_weights`.

    A slot's weight is how far its outline can be trusted: 0 for an empty slot, negative for a doubtful
    ear, which is neither a positive nor a negative.
    """

    def __init__(self, net: MaskRCNN) -> None:
        super().__init__()
        self.net = net

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        truth, trust = batch["boxes"], batch["weights"]
        p4, p8, p16 = self.net.pyramid(batch["pixels"])
        logits, boxes, cells = self.net.dense(p8)
        proposals = peaks(logits.detach(), boxes.detach(), 4)[1]
        losses = (
            self._proposal_losses(logits.flatten(1), boxes.flatten(1, 2), cells.flatten(0, 1), truth, trust)
            | self._box_losses(p4, proposals, truth, trust)
            | {"mask": self._mask_loss(p4, batch["masks"][:, 0], truth, trust)}
        )
        if self.net.face_head:
            face_logits, faces, face_cells = self.net.face_head(p16)
            losses |= _face_losses(face_logits, faces, face_cells, batch["faces"], batch["face_weights"])
        return losses

    @staticmethod
    def _proposal_losses(
        logits: Tensor, boxes: Tensor, cells: Tensor, truth: Tensor, trust: Tensor
    ) -> dict[str, Tensor]:
        centre, size = centre_size(truth)
        heat, slot, weights = _heat_loss(logits, cells, centre, (size / 5).clamp(min=4), trust)
        near = weights > 0
        matched = truth.gather(1, slot[..., None].expand(-1, -1, 4))
        errors = generalized_box_iou_loss(boxes[near], matched[near])
        return {"heat": heat, "proposal": 2 * _weighted(errors, weights[near])}

    def _box_losses(self, p4: Tensor, proposals: Tensor, truth: Tensor, trust: Tensor) -> dict[str, Tensor]:
        regions = torch.cat([proposals, _jitter(truth[:, :1], 0.06), _jitter(truth[:, :2], 0.12)], 1)
        logits, boxes = self.net.refine(p4, regions)
        overlaps = _iou(regions, truth)
        overlap, slot = (overlaps * (trust > 0)[:, None]).max(-1)
        doubtful = (overlaps * (trust < 0)[:, None]).amax(-1) > 0.15
        counted = (overlap > 0.5) | ((overlap < 0.35) & ~doubtful)
        entropy = functional.binary_cross_entropy_with_logits(logits, (overlap > 0.5).float(), reduction="none")
        errors = generalized_box_iou_loss(boxes, truth.gather(1, slot[..., None].expand(-1, -1, 4)))
        return {
            "class": _weighted(entropy, counted.float()),
            "box": 3 * _weighted(errors, (overlap > 0.4) * trust.gather(1, slot).clamp(min=0)),
        }

    def _mask_loss(self, p4: Tensor, mask: Tensor, truth: Tensor, trust: Tensor) -> Tensor:
        regions = _jitter(truth[:, :1], 0.05)
        target = roi_align(mask.float()[:, None], list(with_context(regions)), MASK_SIZE, aligned=True)[:, 0]
        entropy = functional.binary_cross_entropy_with_logits(self.net.segment(p4, regions), target, reduction="none")
        return 2 * _weighted(entropy.mean((1, 2)), trust[:, 0].clamp(min=0))
