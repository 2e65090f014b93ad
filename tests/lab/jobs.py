"""Tiny workloads in the layouts that exporters write, and their samples."""

import json

import numpy as np
import pytest

from tests.lab.rig import save

WORDS = ["<pad>", "</s>", "<unk>", *(f"w{number}" for number in range(29))]
WIDTH, CONTEXT = 64, 24
_CACHE = f"float[batch, 1, past, {WIDTH}]"
_GROWN = f"float[batch, 1, total, {WIDTH}]"
_LOGITS = f"float[batch, new, {len(WORDS)}] logits"
_WEIGHTS = {"table": (len(WORDS), WIDTH), "w": (WIDTH, WIDTH), "head": (WIDTH, len(WORDS))}


def _step(tag, past, source):
    """Each token's scores follow from it, from the sum of all so far, and from the source."""
    return f"""
        one{tag} = Constant<value_ints = [1]>() two{tag} = Constant<value_int = 2>()
        own{tag} = Gather(table, input_ids) keys{tag} = Unsqueeze(own{tag}, one{tag})
        all{tag} = Concat<axis = 2>({past + ", " if past else ""}keys{tag})
        sums{tag} = CumSum(all{tag}, two{tag}) flat{tag} = Squeeze(sums{tag}, one{tag})
        count{tag} = Shape<start = 1, end = 2>(input_ids) first{tag} = Neg(count{tag})
        end{tag} = Constant<value_ints = [9999]>()
        last{tag} = Slice(flat{tag}, first{tag}, end{tag}, one{tag})
        mixed{tag} = Sum(last{tag}, own{tag}, own{tag}{", " + source if source else ""})
        h{tag} = MatMul(mixed{tag}, w) t{tag} = Tanh(h{tag}) scores{tag} = MatMul(t{tag}, head)
    """


def write_json(path, **content):
    path.write_text(json.dumps(content), encoding="utf-8")


def write_tokenizer(folder):
    pytest.importorskip("transformers", reason="Python 3.11 on Windows ARM64 lacks it")
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(WORDS[:3])
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", tokenizer_class="TokenizersBackend")


def language_model(folder, subfolder="", more_inputs=""):
    graph = f"""g (int64[batch, new] input_ids, int64[batch, total] attention_mask,
        {_CACHE} "past_key_values.0.key"{more_inputs}) => ({_LOGITS}, {_GROWN} "present.0.key") {{
        {_step("", '"past_key_values.0.key"', "")}
        logits = Identity(scores) "present.0.key" = Identity(all)
    }}"""
    save(folder / subfolder / "model.onnx", graph, **_WEIGHTS)
    write_tokenizer(folder)
    write_json(folder / "config.json", eos_token_id=1, max_position_embeddings=CONTEXT)
    return folder


def _decoders(folder, merged):
    own, cross = '"past_key_values.0.decoder.key"', '"past_key_values.0.encoder.key"'
    ids, states = "int64[batch, new] input_ids", f"float[batch, n, {WIDTH}] encoder_hidden_states"
    caches = f"{_CACHE} {own}, float[batch, 1, n, {WIDTH}] {cross}"
    grown, made = f'{_GROWN} "present.0.decoder.key"', f'{_GROWN} "present.0.encoder.key"'
    first = f"""axis = Constant<value_ints = [1]>() cross = Unsqueeze(encoder_hidden_states, axis)
        source = ReduceMean<axes = [2], keepdims = 0>(cross) {_step("", "", "source")}"""
    later = (
        f"""source_ = ReduceMean<axes = [2], keepdims = 0>({cross}) {_step("_", own, "source_")}"""
    )
    if merged:
        graph = f"""g ({ids}, {states}, {caches}, bool[1] use_cache_branch)
            => ({_LOGITS}, {grown}, {made}) {{
            logits, "present.0.decoder.key", "present.0.encoder.key" = If(use_cache_branch) <
              then_branch = a () => (float scores_, float all_, float none) {{
                {later} none = Constant<value = float[0, 1, 1, {WIDTH}] {{}}>() }},
              else_branch = b () => (float scores, float all, float cross) {{ {first} }}>
        }}""".replace("float scores", "scores").replace("float all", "all")
        graph = graph.replace("float none", "none").replace("float cross", "cross")
        save(folder / "decoder_model_merged.onnx", graph, **_WEIGHTS)
    graph = f"""g ({ids}, {states}) => ({_LOGITS}, {grown}, {made}) {{ {first}
        logits = Identity(scores) "present.0.decoder.key" = Identity(all)
        "present.0.encoder.key" = Identity(cross) }}"""
    save(folder / "decoder_model.onnx", graph, **_WEIGHTS)
    graph = f"""g ({ids}, {caches}) => ({_LOGITS}, {grown}) {{ {later}
        logits = Identity(scores_) "present.0.decoder.key" = Identity(all_) }}"""
    save(folder / "decoder_with_past_model.onnx", graph, **_WEIGHTS)


def translator(folder, merged=True):
    graph = f"""g (int64[batch, n] input_ids, int64[batch, n] attention_mask)
        => (float[batch, n, {WIDTH}] last_hidden_state) {{
        e = Gather(table, input_ids) last_hidden_state = MatMul(e, w) }}"""
    save(folder / "encoder_model.onnx", graph, table=_WEIGHTS["table"], w=_WEIGHTS["w"])
    _decoders(folder, merged)
    write_tokenizer(folder)
    settings = {"decoder_start_token_id": 0, "eos_token_id": 1, "max_position_embeddings": 12}
    write_json(folder / "config.json", is_encoder_decoder=True, **settings)
    return folder


def transcriber(folder):
    """As Whisper: an encoder of one size, and a decoder that first picks a language."""
    translator(folder)
    graph = f"""g (float[batch, 8, 100] input_features)
        => (float[batch, 100, {WIDTH}] last_hidden_state) {{
        t = Transpose<perm = [0, 2, 1]>(input_features) last_hidden_state = MatMul(t, w) }}"""
    save(folder / "encoder_model.onnx", graph, w=(8, WIDTH))
    write_json(
        folder / "preprocessor_config.json",
        feature_extractor_type="WhisperFeatureExtractor",
        feature_size=8,
        chunk_length=1,
    )
    languages = {"lang_to_id": {"<|a|>": 3, "<|b|>": 4}, "task_to_id": {"transcribe": 5}}
    write_json(folder / "generation_config.json", suppress_tokens=[0, 2, 3, 4, 5], **languages)
    return folder


def prompts(path, count=40):
    rng = np.random.default_rng(0)
    lines = (" ".join(rng.choice(WORDS[3:], rng.integers(3, 7))) for _ in range(count))
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def clips(folder, count=30):
    import soundfile

    folder.mkdir()
    rng, times = np.random.default_rng(0), np.arange(12_000) / 22_050
    for number in range(count):
        sound = sum(np.sin(2 * np.pi * pitch * times) for pitch in rng.uniform(100, 7000, 3))
        soundfile.write(folder / f"{number}.wav", sound / 4, 22_050)
    return folder


def stream(folder, chunks=200):
    graph = """g (float[1, 16] x, float[1, 32] memory) => (float[1, 8] y, float[1, 32] later) {
        c = Constant<value_float = 0.95>() kept = Mul(memory, c) h = MatMul(x, a) r = Relu(h)
        later = Add(kept, r) y = MatMul(later, b)
    }"""
    save(folder / "stream.onnx", graph, a=(16, 32), b=(32, 8))
    np.savez(folder / "chunks.npz", x=np.random.default_rng(0).standard_normal((chunks, 16), "f"))
    return folder / "stream.onnx", folder / "chunks.npz"


LATE_SAMPLE = 28
"""One that is held out, and that the recording does not run."""
APP = """import numpy as np

def load():
    rng = np.random.default_rng(0)
    for number in range(40):
        yield number, rng.standard_normal((6, 64), np.float32)

def read_page(sessions, sample):
    number, lines = sample
    (found,) = sessions["detect"].run(None, {"x": lines})
    # HOOK
    kept = [line for line, scores in zip(lines, found) if scores[0] > -0.5]
    read = [sessions["read"].run(["y"], {"x": line[None]})[0].argmax() for line in kept]
    return " ".join(f"w{word}" for word in read)
"""


def application(folder, hook="pass"):
    """The arguments that name a detector, a reader, and the user's code that calls both."""
    for name, width in (("detect", 4), ("read", 12)):
        graph = f"g (float[n, 64] x) => (float[n, {width}] y) {{ y = MatMul(x, w) }}"
        save(folder / f"{name}.onnx", graph, w=(64, width))
    (folder / "app.py").write_text(APP.replace("# HOOK", hook), encoding="utf-8")
    return {
        "models": [folder / "detect.onnx", folder / "read.onnx"],
        "pipeline": f"{folder / 'app.py'}:read_page",
        "samples": f"{folder / 'app.py'}:load",
    }
