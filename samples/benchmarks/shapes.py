"""A small U-Net, and made-up pictures of discs and boxes for it to segment."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from torch.nn import functional as F

CLASSES = ("background", "disc", "box")
UNLABELLED = 255


def write_shapes(folder, count, seed):
    """Noisy JPEGs of varied sizes, and palette masks in which each shape's outline is unlabelled."""
    rng = np.random.default_rng(seed)
    (folder / "images").mkdir(parents=True)
    (folder / "masks").mkdir()
    for number in range(count):
        size = rng.integers(160, 400, 2)
        image = Image.new("RGB", size.tolist(), tuple(rng.integers(40, 140, 3)))
        mask = Image.new("P", image.size)
        mask.putpalette(rng.bytes(768))
        for label in rng.integers(1, 3, 4).tolist():
            corner = rng.uniform(0, 0.7, 2) * size
            box = [*corner, *(corner + rng.uniform(0.15, 0.4) * size.min())]
            colour = rng.integers(60, 200, 3) + 55 * (np.arange(3) == label)
            draw = "ellipse" if label == 1 else "rectangle"
            getattr(ImageDraw.Draw(image), draw)(box, tuple(colour))
            getattr(ImageDraw.Draw(mask), draw)(box, label, UNLABELLED, 2)
        noisy = np.asarray(image) + rng.normal(0, 15, (size[1], size[0], 3))
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(folder / "images" / f"{number:04}.jpg")
        mask.save(folder / "masks" / f"{number:04}.png")


def block(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = block(3, 8)
        self.middle = block(8, 16, 2)
        self.bottom = nn.Sequential(block(16, 32, 2), block(32, 32), block(32, 16))
        self.middle_up = block(32, 8)
        self.top_up = nn.Sequential(block(16, 8), nn.Conv2d(8, len(CLASSES), 1))

    def forward(self, x):
        top = self.top(x)
        middle = self.middle(top)
        x = self.middle_up(torch.cat([middle, F.interpolate(self.bottom(middle), scale_factor=2.0)], 1))
        return self.top_up(torch.cat([top, F.interpolate(x, scale_factor=2.0)], 1))


def train_unet(folder, steps=200):
    def stacked(name, resample):
        files = sorted((folder / name).iterdir())
        return torch.from_numpy(np.stack([Image.open(file).resize((128, 128), resample) for file in files]))

    x = stacked("images", Image.BILINEAR).permute(0, 3, 1, 2) / 255
    y = stacked("masks", Image.NEAREST).long()
    net = UNet()
    optimiser = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    for _ in range(steps):
        batch = torch.randperm(len(x))[:8]
        optimiser.zero_grad()
        F.cross_entropy(net(x[batch]), y[batch], ignore_index=UNLABELLED).backward()
        optimiser.step()
        schedule.step()
    return net.eval()
