"""The demo detector's network: RT-DETR (Zhao et al., 2023) in miniature.

It keeps the operators that make real DETRs awkward to ship: TopK, GatherElements,
GridSample, LayerNormalization and an int64 input. Boxes are cx, cy, w, h in 0..1 until
`Deployed` scales them.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

SIZE = 128
GRID = SIZE // 8
WIDTH = 64
HEADS = 4
POINTS = 4
QUERIES = 30
DECODER_LAYERS = 2


class Prediction(NamedTuple):
    """One stage's class logits [N, rows, classes] and boxes [N, rows, 4]."""

    logits: Tensor
    boxes: Tensor


def cell_centres(cells: int) -> Tensor:
    """The x, y centres of a square grid's cells in 0..1, row by row."""
    steps = (torch.arange(cells) + 0.5) / cells
    return torch.cartesian_prod(steps, steps).flip(1)


def _conv(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def _gather(rows: Tensor, index: Tensor) -> Tensor:
    return rows.gather(1, index.unsqueeze(-1).expand(-1, -1, rows.shape[-1]))


class SelfAttention(nn.Module):
    """Multi-head attention, with positions added to queries and keys."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Mix tokens [N, T, WIDTH]."""
        split = (-1, tokens.shape[1], HEADS, WIDTH // HEADS)
        placed = tokens + positions
        query = self.query(placed).reshape(split).transpose(1, 2)
        key = self.key(placed).reshape(split).permute(0, 2, 3, 1)
        value = self.value(tokens).reshape(split).transpose(1, 2)
        weights = (query @ key * (WIDTH // HEADS) ** -0.5).softmax(-1)
        return self.out((weights @ value).transpose(1, 2).flatten(2))


class DeformableAttention(nn.Module):
    """Each query reads a few learned points around its box."""

    def __init__(self) -> None:
        super().__init__()
        self.value, self.out = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.offsets = nn.Linear(WIDTH, HEADS * POINTS * 2)
        self.weights = nn.Linear(WIDTH, HEADS * POINTS)
        # Each head starts on a ray from the box's centre to one of its sides.
        sides = torch.tensor([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]])
        rays = sides[:, None] * torch.linspace(0.125, 0.5, POINTS)[:, None]
        nn.init.zeros_(self.offsets.weight)
        self.offsets.bias = nn.Parameter(rays.flatten())

    def forward(self, queries: Tensor, boxes: Tensor, memory: Tensor) -> Tensor:
        """Sample memory [N, GRID * GRID, WIDTH] for every query."""
        value = self.value(memory).transpose(1, 2).reshape(-1, WIDTH // HEADS, GRID, GRID)
        offsets = self.offsets(queries).reshape(-1, QUERIES, HEADS, POINTS, 2)
        points = boxes[:, :, None, None, :2] + offsets * boxes[:, :, None, None, 2:]
        grid = (2 * points - 1).transpose(1, 2).reshape(-1, QUERIES, POINTS, 2)
        samples = functional.grid_sample(value, grid, align_corners=False)
        weights = self.weights(queries).reshape(-1, QUERIES, HEADS, POINTS).softmax(-1)
        mixed = (samples * weights.transpose(1, 2).reshape(-1, 1, QUERIES, POINTS)).sum(-1)
        return self.out(mixed.reshape(-1, WIDTH, QUERIES).transpose(1, 2))


class Encoder(nn.Module):
    """A conv backbone, a transformer layer on its coarsest map, and fusion at stride 8."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(_conv(3, 12, 2), _conv(12, 24, 2), _conv(24, 48, 2))
        self.coarse = nn.Sequential(_conv(48, WIDTH, 2), _conv(WIDTH, WIDTH))
        self.attention = SelfAttention()
        self.feed_forward = _mlp(WIDTH, 2 * WIDTH, WIDTH)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.fuse = nn.Sequential(_conv(48 + WIDTH, 40, kernel=1), _conv(40, WIDTH))
        angles = (cell_centres(GRID // 2)[..., None] * torch.logspace(0, 1.3, WIDTH // 4)).flatten(1)
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], dim=1))

    def forward(self, images: Tensor) -> Tensor:
        """Turn images into memory [N, GRID * GRID, WIDTH]."""
        fine = self.fine(images)
        tokens = self.coarse(fine).flatten(2).transpose(1, 2)
        tokens = self.norms[0](tokens + self.attention(tokens, self.positions))
        tokens = self.norms[1](tokens + self.feed_forward(tokens))
        coarse = tokens.transpose(1, 2).reshape(-1, WIDTH, GRID // 2, GRID // 2)
        fused = self.fuse(torch.cat([fine, functional.interpolate(coarse, scale_factor=2.0)], 1))
        return fused.flatten(2).transpose(1, 2)


class Head(nn.Module):
    """Scores each token and refines its reference box."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classify = nn.Linear(WIDTH, classes)
        self.refine = _mlp(WIDTH, WIDTH, 4)
        nn.init.constant_(self.classify.bias, -4.0)  # Most tokens are background.
        nn.init.zeros_(self.refine[-1].weight)
        nn.init.zeros_(self.refine[-1].bias)

    def forward(self, tokens: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
        """Return class logits and boxes; boxes, like references, are before their sigmoid."""
        return self.classify(tokens), references + 0.25 * self.refine(tokens)


class DecoderLayer(nn.Module):
    """Queries compare themselves, which removes duplicates, then look at the image."""

    def __init__(self) -> None:
        super().__init__()
        self.attention = SelfAttention()
        self.deformable = DeformableAttention()
        self.feed_forward = _mlp(WIDTH, 2 * WIDTH, WIDTH)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3))

    def forward(self, queries: Tensor, positions: Tensor, boxes: Tensor, memory: Tensor) -> Tensor:
        """Update queries [N, QUERIES, WIDTH]."""
        queries = self.norms[0](queries + self.attention(queries, positions))
        queries = self.norms[1](queries + self.deformable(queries + positions, boxes, memory))
        return self.norms[2](queries + self.feed_forward(queries))


class Detector(nn.Module):
    """The network as trained."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.project = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH))
        self.propose = Head(classes)
        self.position = _mlp(4, WIDTH, WIDTH)
        self.layers = nn.ModuleList(DecoderLayer() for _ in range(DECODER_LAYERS))
        self.heads = nn.ModuleList(Head(classes) for _ in range(DECODER_LAYERS))
        centres = cell_centres(GRID)
        anchors = torch.cat([centres, torch.full_like(centres, 0.22)], dim=1)
        self.register_buffer("anchors", anchors.logit())

    def forward(self, images: Tensor) -> list[Prediction]:
        """Return the encoder's proposals, one per cell, then each decoder layer's prediction."""
        memory = self.encoder(images)
        tokens = self.project(memory)
        logits, references = self.propose(tokens, self.anchors)
        stages = [Prediction(logits, references.sigmoid())]

        best = logits.max(-1).values.topk(QUERIES, dim=1).indices
        queries, references = _gather(tokens, best), _gather(references, best)
        for layer, head in zip(self.layers, self.heads, strict=True):
            references = references.detach()
            boxes = references.sigmoid()
            queries = layer(queries, self.position(8 * boxes - 4), boxes, memory)
            logits, references = head(queries, references)
            stages.append(Prediction(logits, references.sigmoid()))
        return stages


class Deployed(nn.Module):
    """The network as exported, with RT-DETR's inputs, outputs and decoding."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return labels, xyxy boxes and scores for images whose originals are (width, height)."""
        logits, boxes = self.detector(images)[-1]
        classes = logits.shape[-1]
        scores, index = logits.sigmoid().flatten(1).topk(QUERIES, dim=1)
        query = index // classes
        boxes = corners(boxes) * sizes.repeat(1, 2).unsqueeze(1)
        return index - query * classes, _gather(boxes, query), scores


def corners(boxes: Tensor) -> Tensor:
    """Convert cx, cy, w, h to x1, y1, x2, y2."""
    centre, half = boxes[..., :2], boxes[..., 2:] * 0.5
    return torch.cat([centre - half, centre + half], dim=-1)
