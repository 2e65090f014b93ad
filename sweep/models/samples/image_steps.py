"""What a preprocessor_config.json of the Transformers library does to an image."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from sweep.documents import parse, read_json
from sweep.errors import SweepError

_WARPS_FROM = 384  # From this size on, ConvNeXt's preprocessing squeezes and does not crop.
_SQUARE_THEN_CROP = ("deit", "beit")
_PADS_TO_BATCH = ("detr", "yolos")  # Which leaves a batch of one as it is.
_HARMLESS = ("do_convert_rgb", "do_convert_annotations", "do_reduce_labels")
_OTHER_STEPS = ("include_top", "rescale_offset", "keep_aspect_ratio", "size_divisor")


class _Size(BaseModel):
    model_config = ConfigDict(extra="forbid")

    height: PositiveInt | None = None
    width: PositiveInt | None = None
    shortest_edge: PositiveInt | None = None
    longest_edge: PositiveInt | None = None


class ImageSteps(BaseModel):
    do_resize: bool | None = None
    size: _Size | PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    max_size: PositiveInt | None = None
    resample: Image.Resampling = Image.Resampling.BILINEAR
    crop_pct: float | None = Field(default=None, gt=0, le=1)
    do_center_crop: bool | None = None
    crop_size: _Size | PositiveInt | None = None
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool | None = None
    image_mean: tuple[float, ...] | float | None = None
    image_std: tuple[float, ...] | float | None = None
    do_flip_channel_order: bool = False
    do_flip_channels: bool = False
    image_processor_type: str = ""
    feature_extractor_type: str = ""

    def is_one_of(self, families: tuple[str, ...]) -> bool:
        kind = (self.image_processor_type + self.feature_extractor_type).lower()
        return any(family in kind for family in families)

    @property
    def channels(self) -> int:
        return 1 if isinstance(self.image_mean, tuple) and len(self.image_mean) == 1 else 3

    def apply(self, image: Image.Image) -> np.ndarray:
        """The pixels by height, width and channel."""
        if self.size and self.do_resize is not False:
            image = self._resized(image, self._wanted_size(self.size))
        if self.do_center_crop and (crop := self.crop_size):
            sides = (crop, crop) if isinstance(crop, int) else (crop.width, crop.height)
            image = _centre(image, sides[0] or image.width, sides[1] or image.height)
        pixels = np.atleast_3d(np.asarray(image, np.float32))
        if self.do_rescale:
            pixels = pixels * np.float32(self.rescale_factor)
        if self.do_normalize is not False and self.image_mean is not None:
            mean, std = (np.asarray(v, np.float32) for v in (self.image_mean, self.image_std))
            pixels = (pixels - mean) / std
        return pixels[..., ::-1] if self.do_flip_channel_order or self.do_flip_channels else pixels

    def _wanted_size(self, size: _Size | int | tuple[int, int]) -> _Size:
        """Older files give one number: the shorter edge where a crop follows, else both."""
        if isinstance(size, _Size):
            return size
        if isinstance(size, tuple):
            return _Size(height=size[0], width=size[1])
        crops = self.crop_pct or (self.do_center_crop and not self.is_one_of(_SQUARE_THEN_CROP))
        if crops or self.max_size:
            return _Size(shortest_edge=size, longest_edge=self.max_size)
        return _Size(height=size, width=size)

    def _resized(self, image: Image.Image, size: _Size) -> Image.Image:
        if size.height and size.width:
            return image.resize((size.width, size.height), self.resample)
        if self.crop_pct and (side := size.shortest_edge):
            if side >= _WARPS_FROM and self.is_one_of(("convnext",)):
                return image.resize((side, side), self.resample)
            larger = _Size(shortest_edge=int(side / self.crop_pct))
            return _centre(image.resize(_scaled(image, larger), self.resample), side, side)
        return image.resize(_scaled(image, size), self.resample)


def _scaled(image: Image.Image, size: _Size) -> tuple[int, int]:
    edges = (size.shortest_edge, min(image.size)), (size.longest_edge, max(image.size))
    wanted, edge = min(((w, e) for w, e in edges if w), key=lambda p: p[0] / p[1], default=(1, 1))
    return max(1, image.width * wanted // edge), max(1, image.height * wanted // edge)


def _centre(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


def read_steps(file: Path) -> ImageSteps:
    """Refuses a file with a step that is not done here, since the pixels would be wrong."""
    data = read_json(file)
    steps = parse(ImageSteps, data, file)
    if problem := _problem(steps, data):
        raise SweepError(
            f"{file} {problem}. Give --preprocessor another file, or make the inputs in "
            "--samples FILE.py:FUNCTION."
        )
    return steps


def _problem(steps: ImageSteps, data: dict[str, Any]) -> str | None:
    pads_to_batch = steps.is_one_of(_PADS_TO_BATCH) and not data.get("pad_size")
    done = {*ImageSteps.model_fields, *_HARMLESS, *(["do_pad"] if pads_to_batch else [])}
    for key in (key for key, value in data.items() if value and key not in done):
        if key.startswith("do_") or key in _OTHER_STEPS:
            return f"asks for {key}, which sweep does not do"
    if steps.size is None and steps.do_resize is not False:
        return "gives no size for an image"
    if steps.do_normalize or (steps.do_normalize is None and steps.image_mean is not None):
        values = steps.image_mean, steps.image_std
        if any(v is None or np.size(v) not in (1, 3) for v in values) or not np.all(values[1] or 0):
            return "needs an image_mean and an image_std other than 0, for 1 or 3 channels"
    return None
