"""Jobs whose answer is a text: speech recognition and generation, judged end to end by Optimum.

Usage: pipelines.py DIR JOB [TUNED_FOLDER]...          JOB: whisper or smollm
Builds DIR/JOB (the export), DIR/JOB.given (for a tool) and DIR/JOB.unseen once. Then prints
the speed-up and the fidelity of each recipe by hand and each folder given, on the unseen samples.
Needs torch, optimum-onnx[onnxruntime], jiwer and soundfile, and Debian's espeak-ng and fortunes.
"""

import json
import logging
import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jiwer
import numpy as np
import onnx
import onnxruntime as ort
import soundfile
import torch
from onnxruntime import quantization as q
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from optimum import onnxruntime as optimum
from optimum.exporters.onnx import main_export
from scipy.signal import resample_poly
from transformers import AutoProcessor, AutoTokenizer

SPEECH, TEXT, SEQ2SEQ = "automatic-speech-recognition", "text-generation", "text2text-generation"
JOBS = {
    "whisper": ("openai/whisper-tiny", SPEECH),
    "smollm": ("HuggingFaceTB/SmolLM2-135M-Instruct", TEXT),
}
CLIENTS = {
    SPEECH: optimum.ORTModelForSpeechSeq2Seq,
    TEXT: optimum.ORTModelForCausalLM,
    SEQ2SEQ: optimum.ORTModelForSeq2SeqLM,
}
GIVEN, UNSEEN, NEW_TOKENS = 100, 40, 32
VOICES = ("en-us", "en-gb", "en-us+f3", "en-us+m3", "en-gb+f2")


def sentences():
    topics = [
        "wisdom",
        "people",
        "science",
        "work",
        "literature",
        "education",
        "food",
        "law",
        "medicine",
        "platitudes",
        "sports",
    ]
    text = "%\n".join(
        Path("/usr/share/games/fortunes", t).read_text(encoding="latin-1") for t in topics
    )
    sayings = {" ".join(re.split(r"\n\s+--", saying)[0].split()) for saying in text.split("%\n")}
    plain = [
        s
        for s in sorted(sayings)
        if 8 <= len(s.split()) <= 25 and re.fullmatch(r"[A-Z][a-zA-Z ,']+[.?]", s)
    ]
    return random.Random(0).sample(plain, GIVEN + UNSEEN)


def write_samples(folder, lines, task):
    """Clips at espeak's own 22 kHz, or prompts.txt with each sentence less its last words."""
    folder.mkdir(exist_ok=True)
    if task == SPEECH:
        for n, line in enumerate(lines):
            subprocess.run(
                ["espeak-ng", "-v", VOICES[n % 5], "-s", "140", "-w", folder / f"{n:03}.wav", line],
                check=True,
            )
        return
    prompts = [
        f"translate English to German: {s}" if task == SEQ2SEQ else " ".join(s.split()[:-2])
        for s in lines
    ]
    (folder / "prompts.txt").write_text("\n".join(prompts) + "\n", encoding="utf-8")


def build(stem, repo, task):
    if not Path(f"{stem}.unseen").exists():
        main_export(repo, stem, task=f"{task}-with-past", do_validation=False)
        write_samples(Path(f"{stem}.given"), sentences()[:GIVEN], task)
        write_samples(Path(f"{stem}.unseen"), sentences()[GIVEN:], task)


def recipes(stem):
    """{recipe: folder}: ONNX Runtime's own quantizers, on the decoder alone and on every file."""

    def dynamic(source, out):
        more = {"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT}
        q.quantize_dynamic(
            source, out, ["MatMul"], per_channel=True, reduce_range=True, extra_options=more
        )

    def blocks(bits):
        def quantize(source, out):
            config = nbits.DefaultWeightOnlyQuantConfig(
                block_size=32, is_symmetric=True, accuracy_level=4, bits=bits
            )
            quantizer = nbits.MatMulNBitsQuantizer(onnx.load(source), algo_config=config)
            quantizer.process()
            quantizer.model.save_model_to_file(str(out))

        return quantize

    plans = {"dynamic": (dynamic, dynamic), "w8": (None, blocks(8)), "w4": (None, blocks(4))}
    if Path(stem, "encoder_model.onnx").exists():
        plans["w8-with-encoder"] = blocks(8), blocks(8)
    for name, (encoder, decoder) in plans.items():
        if not (folder := Path(f"{stem}.{name}")).exists():
            shutil.copytree(
                stem,
                draft := Path(f"{stem}.draft"),
                ignore=shutil.ignore_patterns("*.onnx"),
                dirs_exist_ok=True,
            )
            for file, change in {
                "encoder_model": encoder,
                "decoder_model_merged": decoder,
                "model": decoder,
            }.items():
                if (source := Path(stem, f"{file}.onnx")).exists():
                    (change or shutil.copy)(source, draft / source.name)
            draft.rename(folder)
    return {name: Path(f"{stem}.{name}") for name in plans}


def requests(stem, task):
    """What `generate` takes for each unseen sample."""
    unseen, greedy = Path(f"{stem}.unseen"), {"do_sample": False, "num_beams": 1}
    if task == SPEECH:
        processor = AutoProcessor.from_pretrained(stem)
        clips = (
            resample_poly(clip, 16000, rate)
            for clip, rate in map(soundfile.read, sorted(unseen.iterdir()))
        )
        fixed = greedy | {"language": "en", "max_new_tokens": 2 * NEW_TOKENS}
        return [
            {**processor(clip, sampling_rate=16000, return_tensors="pt"), **fixed} for clip in clips
        ]
    tokenizer, fixed = AutoTokenizer.from_pretrained(stem), greedy | {"max_new_tokens": NEW_TOKENS}
    prompts = (unseen / "prompts.txt").read_text(encoding="utf-8").splitlines()
    return [{**tokenizer(prompt, return_tensors="pt"), **fixed} for prompt in prompts]


def next_token_agreement(model, request, wanted, task):
    """The share of steps at which the model, fed the original's tokens, picks its next one."""
    start, picked = request["input_ids"].shape[1] if task == TEXT else 1, []

    def follow(tokens, scores):
        picked.append(int(scores[0].argmax()))
        return torch.full_like(scores, -1e9).index_fill(1, wanted[tokens.shape[1]], 0)

    model.generate(**request | {"max_new_tokens": len(wanted) - start}, logits_processor=[follow])
    return np.mean(np.equal(picked, wanted[start:].numpy()))


def judge(stem, task, folders):
    """{name: figures} against the original, in turns, on one thread, by processor time."""
    torch.set_num_threads(1)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    models = {
        n: CLIENTS[task].from_pretrained(f, session_options=options)
        for n, f in {"float": stem, **folders}.items()
    }
    asked, tokenizer = requests(stem, task), AutoTokenizer.from_pretrained(stem)
    tokens, seconds = ({name: [] for name in models} for _ in range(2))
    for request in asked:
        for name, model in models.items():
            start = time.process_time()
            tokens[name].append(model.generate(**request)[0])
            seconds[name].append(time.process_time() - start)

    def words(name):
        texts = tokenizer.batch_decode(tokens[name], skip_special_tokens=True)
        return [re.sub(r"[^\w ]", "", text.lower()).strip() or "-" for text in texts]

    found = {}
    for name in folders:
        alike = [
            len(a) == len(b) for a, b in zip(tokens["float"], tokens[name], strict=True)
        ]  # The same work.
        ratios = np.divide(seconds["float"], seconds[name])
        found[name] = {"speed_up": float(np.median(ratios[alike] if any(alike) else ratios))}
        if task == SPEECH:
            found[name]["wer"] = jiwer.wer(words("float"), words(name))
        else:
            shares = [
                next_token_agreement(models[name], *pair, task)
                for pair in zip(asked, tokens["float"], strict=True)
            ]
            found[name]["top1"] = float(np.mean(shares))
    return found


def main(folder, job, *tuned):
    logging.disable(logging.WARNING)
    ort.set_default_logger_severity(3)
    (repo, task), stem = JOBS[job], Path(folder, job)
    build(stem, repo, task)
    print(
        json.dumps(judge(stem, task, recipes(stem) | {name: Path(name, "model") for name in tuned}))
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
