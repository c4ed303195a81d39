"""A hand-set detector of red and blue patches, and copies of it with the slips that break exports."""

import torch
from torch import nn

SIDE, CELLS = 64, 8


class Blobs(nn.Module):
    input_size = SIDE
    names = ("red", "blue")

    def __init__(self):
        super().__init__()
        self.colours = nn.Conv2d(3, 2, 1)
        self.colours.weight.data = torch.tensor([[20.0, -10, -10], [-10, -10, 20]]).view(2, 3, 1, 1)
        self.colours.bias.data.fill_(-5)
        steps = (torch.arange(CELLS) + 0.5) / CELLS
        centres = torch.cartesian_prod(steps, steps).flip(1)
        self.register_buffer("cells", torch.cat([centres, torch.full_like(centres, 1 / CELLS)], 1)[None])

    def logits(self, images):
        return self.colours(nn.functional.avg_pool2d(images, SIDE // CELLS)).flatten(2).transpose(1, 2)

    def forward(self, images):
        logits = self.logits(images)
        return {"logits": logits, "pred_boxes": self.cells + 0.01 * logits[..., :1].sigmoid(), "aux": [logits]}


class Awkward(Blobs):
    """A hand-written LayerNorm, float64 arithmetic, and a branch that a trace with one image would lose."""

    def logits(self, images):
        logits = super().logits(images)
        wide = torch.cat([logits, logits * 0.5, logits + 1], 2)
        centred = wide - wide.mean(-1, keepdim=True)
        normal = centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5)
        shift = torch.zeros(1, 1, 2)
        if images.shape[0] > 1:
            shift = shift.repeat(images.shape[0], 1, 1)
        return torch.cat([logits.double().sin().float() * 0.01 + logits + 0.01 * normal[..., :2], shift], 1)[:, :-1]


class BakedBatch(Blobs):
    def logits(self, images):
        return super().logits(images).reshape(len(images), -1).reshape(len(images), -1, 2)


class OneAtATime(Blobs):
    def logits(self, images):
        return super().logits(images).reshape(1, CELLS * CELLS, 2)


class Unfaithful(Blobs):
    def logits(self, images):
        exporting = torch.jit.is_tracing() or torch.compiler.is_compiling()
        return super().logits(images) + (0.5 if exporting else 0)


class Unexportable(Blobs):
    def logits(self, images):
        logits = super().logits(images)
        if torch.jit.is_tracing() or torch.compiler.is_compiling():
            raise NotImplementedError("this kernel cannot be traced")
        return logits


class TracerShy(Blobs):
    def logits(self, images):
        return super().logits(nn.functional.interpolate(images, size=SIDE, mode="bilinear", antialias=True))


class Hopeful(Blobs):
    """Sees a red patch in each cell of its first row, even in a blank image."""

    def logits(self, images):
        prior = torch.zeros(1, CELLS * CELLS, 2)
        prior[0, :CELLS, 0] = 30
        return super().logits(images) + prior


class Choosy(Blobs):
    def forward(self, images):
        scores = self.logits(images)[0, :, 0].sigmoid()
        kept = scores > 2
        return torch.cat([self.cells[0], scores[:, None], scores[:, None] * 0], 1)[kept][None]


def classifier():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 10)), torch.zeros(1, 3, 32, 32)


def blank():
    model = Blobs()
    nn.init.zeros_(model.colours.weight)
    return nn.DataParallel(model)
