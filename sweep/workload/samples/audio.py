"""Audio files, through the model's feature extractor."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from sweep.errors import SweepError
from sweep.workload.samples import processors
from sweep.workload.samples.processors import OWN_CODE
from sweep.workload.samples.source import Sample, Source, one_each
from sweep.workload.samples.tokens import MASK
from sweep.workload.signature import Port, Ports, unclear

MAX_CLIP_S = 600
_WAVEFORM = "input_values"
_FINEST_RATIO = 2000  # Keeps the filter short. The ratios of all usual rates stay exact.
_STEPS = (
    *("sampling_rate", "do_normalize", "feature_size"),
    *("padding_side", "padding_value", "return_attention_mask"),
)


def audio_source(files: Sequence[Path], companions: Mapping[str, Path], ports: Ports) -> Source:
    config, settings = processors.part_settings(companions, "feature_extractor", "audio_processor")
    extractor = _extractor(config, settings)
    main = extractor.model_input_names[0]
    port = ports.get(main) or _audio_input(ports)
    options: dict[str, object] = {"return_attention_mask": True} if MASK in ports else {}
    if main == _WAVEFORM and extractor.feature_size == 1 and port.sizes and port.sizes[-1]:
        options |= {"padding": "max_length", "max_length": port.sizes[-1], "truncation": True}

    def read(file: Path) -> Sample:
        rate = extractor.sampling_rate
        with processors.running(f"Cannot read the clip {file}", "Remove or replace it"):
            clip = _decoded(file, rate)
        with processors.running(f"{config} cannot prepare {file}", f"Correct it, or {OWN_CODE}"):
            made = dict(extractor(clip, sampling_rate=rate, return_tensors="np", **options))
        arrays = {port.name: made.pop(main)[0]} | {n: a for n, a in made.items() if n in ports}
        if arrays[port.name].ndim < len(port.sizes) - 1:  # An axis for its one channel.
            arrays[port.name] = arrays[port.name][np.newaxis]
        return Sample(str(file), arrays)

    return one_each(files, read)


def _extractor(file: Path, settings: dict[str, Any]) -> Any:
    """A file that names no class stands for the plain waveform."""
    named = settings.get("feature_extractor_type")
    processors.refuse_remote_code(file, settings, named)
    processors.refuse_misspelt(file, settings, _STEPS)
    if not named:
        processors.refuse_unknown(file, settings, _STEPS)
        if not isinstance(rate := settings.get("sampling_rate"), int) or rate <= 0:
            raise SweepError(f'{file} gives no rate for audio. Write it as "sampling_rate": 16000.')
    plain = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "do_normalize": False}
    steps = {processors.CONFIGS[0]: settings if named else plain | settings}
    return processors.load("AutoFeatureExtractor", steps, f"{file} describes no feature extractor")


def _audio_input(ports: Ports) -> Port:
    """The one input of floats, or the one of them whose length is open."""
    floats = [port for port in ports.values() if port.dtype.kind == "f" and port.sizes]
    for found in (floats, [port for port in floats if port.sizes[-1] is None]):
        if len(found) == 1:
            return found[0]
    raise unclear("audio", ports)


def _decoded(file: Path, rate: int) -> np.ndarray:
    """The mean of the channels, from -1 to 1, at this rate."""
    import soundfile
    from scipy.signal import resample_poly

    with file.open("rb") as stream, soundfile.SoundFile(stream) as sound:
        if not 0 < (seconds := sound.frames / sound.samplerate) <= MAX_CLIP_S:
            raise SweepError(
                f"{file} lasts {seconds:.0f} s. Give clips that are not empty, and within the "
                f"limit of {MAX_CLIP_S} s."
            )
        clip = sound.read(dtype="float32", always_2d=True).mean(axis=1)
        ratio = Fraction(rate, sound.samplerate).limit_denominator(_FINEST_RATIO)
    return np.asarray(resample_poly(clip, ratio.numerator, ratio.denominator), np.float32)
