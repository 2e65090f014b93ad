"""Image files, through the model's preprocessing."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sweep.errors import ModelError, SweepError
from sweep.models.samples.image_steps import read_steps
from sweep.models.samples.signature import Port, Ports
from sweep.models.samples.source import Sample, Source, one_each

_CHANNELS = (1, 3)


def image_source(files: Sequence[Path], config: Path, ports: Ports) -> Source:
    port, steps = image_input(ports), read_steps(config)
    first, _, last = port.sizes[-3:]
    channels_last = last in _CHANNELS and first not in _CHANNELS
    channels = (last if channels_last else first) or steps.channels

    def read(position: int) -> Sample:
        pixels = steps.apply(_decoded(files[position], "L" if channels == 1 else "RGB"))
        array = pixels if channels_last else pixels.transpose(2, 0, 1)
        if not port.takes((*(size or 1 for size in port.sizes[:-3]), *array.shape)):
            raise ModelError(
                f"{config} gives {files[position]} the shape {list(array.shape)}, and the model "
                f"wants {port.wanted}. Give --preprocessor a file with that size."
            )
        return Sample(
            str(files[position]), {port.name: array[np.newaxis] if len(port.sizes) == 4 else array}
        )

    return one_each(len(files), read)


def image_input(ports: Ports) -> Port:
    """The one input with the axes of an image."""
    for rank in (4, 3):
        ranked = [port for port in ports.values() if len(port.sizes) == rank]
        found = [p for p in ranked if {p.sizes[-3], p.sizes[-1]} & {None, *_CHANNELS}]
        if len(found) == 1:
            return found[0]
        if found:
            break
    raise ModelError(
        f"It is not clear which of the inputs {', '.join(list(ports)[:8])} takes an image. "
        "Make the inputs in --samples FILE.py:FUNCTION, or save them in an .npz file."
    )


def _decoded(file: Path, mode: str) -> Image.Image:
    try:
        with Image.open(file) as stored:
            image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # Converting 16-bit greys would clip them to white.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return (image.convert("RGBA") if image.has_transparency_data else image).convert(mode)
    except Exception as error:  # Each of Pillow's decoders has its own errors.
        cause = getattr(error, "strerror", None) or str(error).partition(" '")[0].rstrip(".")
        raise SweepError(f"Cannot read the image {file}: {cause}. Remove or replace it.") from error
