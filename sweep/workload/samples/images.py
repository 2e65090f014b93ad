"""Image files, through the model's image processor."""

from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from sweep.documents import parse
from sweep.errors import ModelError, SweepError
from sweep.workload.samples import processors
from sweep.workload.samples.processors import OWN_CODE
from sweep.workload.samples.source import Sample, Source, one_each
from sweep.workload.signature import Port, Ports, unclear

_PIXELS = "pixel_values"
_CHANNELS = (1, 3)
_DEEP_MODES = ("I", "F")  # Pillow's greys of more than 8 bits.
_DARKEST = 16 / 255  # An image whose brightest pixel is rescaled to less is as good as black.


class _Steps(BaseModel):
    """What a file that names no class may state."""

    do_resize: bool | None = None
    size: PositiveInt | tuple[PositiveInt, PositiveInt] | dict[str, PositiveInt] | None = None
    max_size: PositiveInt | None = None
    resample: Image.Resampling = Image.Resampling.BILINEAR
    crop_pct: float | None = Field(default=None, gt=0, le=1)
    do_center_crop: bool | None = None
    crop_size: PositiveInt | dict[str, PositiveInt] | None = None
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / 255
    do_normalize: bool | None = None
    image_mean: tuple[float, ...] | float | None = None
    image_std: tuple[float, ...] | float | None = None
    do_convert_rgb: bool | None = None
    do_flip_channel_order: bool = False


def image_source(files: Sequence[Path], companions: Mapping[str, Path], ports: Ports) -> Source:
    config, settings = processors.part_settings(companions, "image_processor")
    named = settings.get("image_processor_type") or settings.get("feature_extractor_type")
    processors.refuse_remote_code(config, settings, named)
    processors.refuse_misspelt(config, settings, _Steps.model_fields)
    settings = settings if named else _hand_written(config, settings)
    steps = {processors.CONFIGS[0]: settings}
    problem = f"{config} describes no image processor"
    processor = processors.load("AutoImageProcessor", steps, problem, backend="pil")
    port = image_input(ports)
    first, _, last = port.sizes[-3:]
    channels_last = last in _CHANNELS and first not in _CHANNELS
    has_one_mean = isinstance(processor.image_mean, tuple) and len(processor.image_mean) == 1
    channels = (last if channels_last else first) or (1 if has_one_mean else 3)

    def read(file: Path) -> Sample:
        with processors.running(f"{config} cannot prepare {file}", f"Correct it, or {OWN_CODE}"):
            made = _processed(file, channels, processor)
        pixels = np.asarray(made.pop(_PIXELS))[0]
        if not named and settings.get("do_flip_channel_order"):
            pixels = pixels[::-1]
        pixels = np.moveaxis(pixels, -3, -1) if channels_last else pixels
        if not port.takes((*port.least_shape[: -pixels.ndim], *pixels.shape)):
            raise ModelError(
                f"{config} gives {file} the shape {list(pixels.shape)}, and the model "
                f"wants {port.wanted}. Give --preprocessor a file with that size."
            )
        others = {n: a for n, a in made.items() if n in ports and ports[n].takes(np.shape(a))}
        return Sample(str(file), {port.name: pixels, **others})

    return one_each(files, read)


def image_input(ports: Ports) -> Port:
    """The one input with the axes of an image."""
    for rank in (5, 4, 3) if _PIXELS in ports else (4, 3):
        ranked = [port for port in ports.values() if len(port.sizes) == rank]
        found = [p for p in ranked if {p.sizes[-3], p.sizes[-1]} & {None, *_CHANNELS}]
        if len(found) == 1:
            return found[0]
        if found:
            break
    raise unclear("an image", ports)


def _hand_written(file: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """A file that names no class gets the steps that it states, and none of a class's defaults."""
    steps = parse(_Steps, settings, file)
    if steps.size is None and steps.do_resize is not False:
        raise SweepError(f'{file} gives no size for an image. Add "size", or "do_resize": false.')
    processors.refuse_unknown(file, settings, _Steps.model_fields)
    if steps.do_normalize is None:
        steps.do_normalize = (steps.image_mean, steps.image_std) != (None, None)
    if steps.do_normalize and (steps.image_mean is None or not np.all(steps.image_std or 0)):
        raise SweepError(f"{file} needs an image_mean and an image_std other than 0. Add them.")
    if steps.do_center_crop is None:
        steps.do_center_crop = steps.crop_size is not None
    if isinstance(steps.size, int) and (steps.do_center_crop or steps.crop_pct or steps.max_size):
        longest = {"longest_edge": steps.max_size} if steps.max_size else {}
        steps.size = {"shortest_edge": steps.size, **longest}
    kind = "ConvNextImageProcessor" if steps.crop_pct else "ViTImageProcessor"
    return steps.model_dump(mode="json", exclude_none=True) | {"image_processor_type": kind}


def _processed(file: Path, channels: int, processor: Any) -> dict[str, Any]:
    with processors.running(f"Cannot read the image {file}", "Remove or replace it"):
        with Image.open(file) as stored:
            image = ImageOps.exif_transpose(stored)
        if not image.mode.startswith(_DEEP_MODES):
            opaque = image.convert("RGBA") if image.has_transparency_data else image
            image = opaque.convert("L" if channels == 1 else "RGB")
    values = np.atleast_3d(np.asarray(image))
    factor = processor.rescale_factor if processor.do_rescale else None
    values = _in_scale(values, factor, file).transpose(2, 0, 1)
    if values.dtype != np.uint8:
        values = np.repeat(values, channels, axis=0)
        processor = _in_floats(processor, file)
    layout = {"do_convert_rgb": False, "input_data_format": "channels_first"}
    return dict(processor(values, return_tensors="np", **layout))


def _in_scale(values: np.ndarray, factor: float | None, file: Path) -> np.ndarray:
    """The values as the rescale factor expects them. Unless they are bytes, as floats."""
    fix = f'Set "do_rescale" and "rescale_factor" to suit the values, or {OWN_CODE}.'
    if values.dtype == np.uint8:
        if factor and 255 * factor < _DARKEST:  # Pillow reads 16 bits of colour as 8.
            raise SweepError(f"{file} is read with 8 bits, which are rescaled to black. {fix}")
        return values
    is_whole, brightest = values.dtype.kind != "f", float(np.abs(values).max())
    if is_whole and not factor:
        raise SweepError(f"{file} has more than 8 bits, and their scale is not stated. {fix}")
    for_bytes = factor is not None and round(1 / factor, 1) in (127.5, 255, 256)
    scale = 255 / 65535 if is_whole and for_bytes else 1
    if for_bytes and brightest and not _DARKEST <= brightest * scale / 255 <= 1.01:
        raise SweepError(f"{file} has values up to {brightest:g}, and is rescaled as bytes. {fix}")
    return values.astype(np.float32) * np.float32(scale)


def _in_floats(processor: Any, file: Path) -> Any:
    """A copy that resizes floats. The library's own resizing goes through bytes."""
    from transformers.image_processing_backends import PilBackend

    if processor.do_resize and type(processor).resize is not PilBackend.resize:
        raise SweepError(
            f"{file} has more than 8 bits, which {type(processor).__name__} cannot resize. "
            f"Save it with 8 bits, or {OWN_CODE}."
        )

    def resize(image: np.ndarray, size: object, resample: Any = None, **_: object) -> np.ndarray:
        height, width = processor.resize(np.zeros(image.shape, np.uint8), size).shape[1:]
        greys = (Image.fromarray(grey).resize((width, height), resample) for grey in image)
        return np.stack([np.asarray(grey) for grey in greys])

    changed = copy(processor)
    changed.resize = resize
    return changed
