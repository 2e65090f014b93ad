"""Recognizing a whole job, reading its samples, and the built-in pipelines themselves."""

import numpy as np
import onnxruntime as ort
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from sweep.errors import SweepError
from sweep.evaluate.accuracy.limits import WER
from sweep.evaluate.accuracy.running import Scores
from sweep.evaluate.accuracy.texts import word_errors
from sweep.evaluate.setup import Workload
from sweep.evaluate.whole.answers import with_text
from sweep.study.catalog import entries_of
from sweep.transform.flags.parse import combine, flags_for, is_lossy, is_raw, parse_flags
from sweep.workload import npz
from sweep.workload.pipelines import generation
from sweep.workload.pipelines.layout import Kind, Layout, Pipeline
from sweep.workload.pipelines.recognize import is_workload, layout_of
from sweep.workload.pipelines.samples import load_samples, vocabulary_of
from sweep.workload.samples import prepare
from sweep.workload.samples.feeds import spool
from sweep.workload.samples.store import place_of
from sweep.workload.usercode import UserFunction, packed
from tests.lab import jobs
from tests.lab.rig import dense, save


@pytest.fixture
def prompts(tmp_path):
    return jobs.prompts(tmp_path / "prompts.txt", 6)


def layout(source, samples, **dims):
    return layout_of(str(source), Pipeline(), samples, dims)


def generate(found, **sample):
    sessions = {name: ort.InferenceSession(file.path) for name, file in found.models.items()}
    return generation.run(sessions, sample, **found.settings), sessions


def test_a_folder_is_one_job_only_with_samples_that_it_can_take(tmp_path, prompts):
    source = jobs.translator(tmp_path / "t5")
    assert [entry.name for entry in entries_of([source], prompts)] == ["t5"]
    assert len(entries_of([source])) == 4
    dense(tmp_path / "encoder" / "model.onnx")
    jobs.write_json(tmp_path / "encoder" / "config.json", architectures=["QwenForCausalLM"])
    assert not is_workload(str(tmp_path / "encoder"), prompts)
    assert not is_workload(str(source / "encoder_model.onnx"), prompts)
    assert is_workload(str(jobs.language_model(tmp_path / "lm") / "model.onnx"), prompts)


def test_the_cache_gives_the_tokens_of_one_whole_pass(tmp_path, prompts):
    found, prompt = layout(jobs.language_model(tmp_path), prompts, new_tokens=9), [5, 9, 20]
    answer, sessions = generate(found, input_ids=np.array([prompt]))
    ids = np.array([[*prompt, *answer["tokens"][:-1]]])
    past = {"past_key_values.0.key": np.zeros((1, 1, 0, jobs.WIDTH), np.float32)}
    logits = sessions["model"].run(None, {"input_ids": ids, "attention_mask": ids * 0 + 1} | past)
    assert logits[0][0, 2:].argmax(-1).tolist() == answer["tokens"].tolist()
    assert len(answer["tokens"]) == 9 or answer["tokens"][-1] == 1


def test_a_model_that_follows_does_every_step_whatever_it_picks(tmp_path, prompts):
    found = layout(jobs.language_model(tmp_path), prompts)
    found.settings["ends"][:] = range(len(jobs.WORDS))
    assert len(generate(found, input_ids=np.array([[5]]))[0]["tokens"]) == 1
    assert len(generate(found, input_ids=np.array([[5]]), follow=np.arange(7))[0]["tokens"]) == 7


def test_a_transcriber_picks_a_language_and_no_suppressed_token(tmp_path):
    found = layout(jobs.transcriber(tmp_path / "m"), jobs.clips(tmp_path / "clips", 2))
    features = np.random.default_rng(0).standard_normal((1, 8, 100), np.float32)
    answer, _ = generate(found, input_features=features)
    assert answer["start"].tolist() in ([0, 3, 5], [0, 4, 5])
    assert set(answer["tokens"]).isdisjoint([0, 2, 3, 4, 5])
    ids = {"lang_to_id": {"<|en|>": 3, "<|hi|>": 4}, "task_to_id": {"transcribe": 5}}
    jobs.write_json(tmp_path / "m" / "generation_config.json", language="Hindi", **ids)
    assert layout(tmp_path / "m", tmp_path / "clips").settings["start"] == [[0], [4], [5]]


def test_the_users_files_are_those_of_the_commonest_kind_and_of_their_present_content(tmp_path):
    for name in ("a.pdf", "b.pdf", "labels.txt", "f.py"):
        (tmp_path / name).write_text("x", encoding="utf-8")
    own = Layout(Kind.OWN, {}, UserFunction.read(f"{tmp_path / 'f.py'}:f"))
    samples = load_samples(own, tmp_path, None)
    assert {place_of(f)[-5:] for f in samples.files} == {"a.pdf", "b.pdf"}
    assert "other kinds are left out: 2" in samples.notes[0]
    (tmp_path / "a.pdf").write_text("longer", encoding="utf-8")
    assert load_samples(own, tmp_path, None).key != samples.key


def test_the_users_pipeline_gets_each_line_row_or_item(tmp_path):
    def read(samples):
        stored = load_samples(Layout(Kind.OWN, {}, UserFunction("f.py", "f", "")), samples, None)
        return [npz.load_saved(file) for file in sorted(stored.files)]

    lines = [packed("a b"), packed("c")]
    (tmp_path / "s.txt").write_text("a b\nc", encoding="utf-8")
    np.testing.assert_equal(read(tmp_path / "s.txt"), lines)
    np.testing.assert_equal(read(spool(lines)), lines)
    np.savez(tmp_path / "s.npz", x=np.eye(2))
    assert [row["x"].tolist() for row in read(tmp_path / "s.npz")] == [[[1, 0]], [[0, 1]]]
    np.savez(tmp_path / "s.npz", x=np.eye(2), y=np.eye(3))
    with pytest.raises(SweepError, match="differ in their first axis"):
        read(tmp_path / "s.npz")


def test_the_users_files_are_not_read_to_tell_their_kind(tmp_path):
    for name in ("a.jpg", "b.PNG", "labels.txt", "Thumbs.db"):
        (tmp_path / name).write_bytes("café".encode("cp1252"))
    own = Layout(Kind.OWN, {}, UserFunction("f.py", "f", ""))
    assert {place_of(f)[-5:] for f in load_samples(own, tmp_path, None).files} == {"a.jpg", "b.PNG"}
    with pytest.raises(SweepError, match=r"^`samples` holds no samples"):
        load_samples(own, spool([]), None)


@pytest.mark.parametrize(
    ("content", "is_shipped"),
    [
        ('{"model_type": "t5"}'.encode("utf-16"), True),
        (b'{"key": "secret", "ocr": {"model_type": "small"}}', False),
        (b"\xe9", False),
    ],
    ids=["model", "application", "unreadable"],
)
def test_only_a_models_configuration_comes_with_it(tmp_path, prompts, content, is_shipped):
    (tmp_path / "config.json").write_bytes(content)
    own = Pipeline(UserFunction("f.py", "f", ""), (str(dense(tmp_path / "m.onnx")),))
    assert bool(layout_of("", own, prompts, {}).companions) is is_shipped


@pytest.mark.parametrize("name", ["lm", "me@work/lm"])
def test_models_in_a_subfolder_have_the_files_above_it(tmp_path, prompts, name):
    source = jobs.language_model(tmp_path / name, "onnx")
    for named, subfolder in [(source, "onnx"), (source / "onnx", "")]:
        found = layout(named, prompts)
        assert (found.subfolder, found.settings["ends"]) == (subfolder, [1])


def test_a_translator_with_sentencepiece_files_alone_is_read(tmp_path, prompts):
    source = jobs.translator(tmp_path / "marian")
    (source / "tokenizer.json").unlink()
    jobs.write_json(source / "tokenizer_config.json", tokenizer_class="MarianTokenizer")
    pieces = [*jobs.WORDS[:3], *(f"▁{word}" for word in jobs.WORDS[3:])]
    jobs.write_json(source / "vocab.json", **{piece: n for n, piece in enumerate(pieces)})
    trainer = pytest.importorskip("sentencepiece").SentencePieceTrainer
    for name in ("source.spm", "target.spm"):
        with (source / name).open("wb") as file:
            options = {"model_type": "word", "use_all_vocab": True, "minloglevel": 2}
            trainer.train(sentence_iterator=iter(jobs.WORDS[3:]), model_writer=file, **options)
    prompts.write_text("w0 w5", encoding="utf-8")
    found = layout(source, prompts)
    ids = npz.load_saved(load_samples(found, prompts, None).typical)["input_ids"]
    assert ids.tolist() == [[3, 8, 1]]
    workload = Workload(found, {}, tmp_path, vocabulary_of(found, None))
    assert with_text(workload, {"tokens": ids[0]})["text"] == "w0 w5"


def test_a_sample_that_cannot_travel_is_refused():
    for sample in (lambda: 0, type("Page", (), {"__module__": "__main__"})()):
        with pytest.raises(SweepError, match="plain values"):
            packed(sample)


def test_an_unknown_layout_is_told_what_it_lacks(tmp_path, prompts):
    def refusal(source):
        with pytest.raises(SweepError, match=r"--pipeline FILE\.py:FUNCTION") as error:
            layout(source, prompts)
        return str(error.value)

    assert "'mood'" in refusal(jobs.language_model(tmp_path / "a", more_inputs=", float[1] mood"))
    source = jobs.translator(tmp_path / "b")
    assert "Name the folder" in refusal(source / "decoder_model_merged.onnx")
    (source / "config.json").unlink()
    assert "decoder_start_token_id" in refusal(source)
    for file in source.glob("decoder*"):
        file.unlink()
    assert "neither decoder_model_merged.onnx nor decoder_model.onnx" in refusal(source)


def test_a_prompt_beyond_the_context_is_named(tmp_path, prompts):
    prompts.write_text("w1 w2\n" + "w3 " * 17, encoding="utf-8")
    found = layout(jobs.language_model(tmp_path), prompts, new_tokens=8)
    with pytest.raises(SweepError, match=r"line 2 has 17 tokens.* 16 beside 8 new"):
        load_samples(found, prompts, None)


def test_a_silent_clip_is_left_out_and_a_corrupt_one_is_named(tmp_path):
    found = layout(jobs.transcriber(tmp_path / "m"), clips := jobs.clips(tmp_path / "clips", 4))
    soundfile.write(clips / "quiet.wav", np.zeros(8000), 16_000)
    samples = load_samples(found, clips, None)
    assert samples.notes == ("Left out, since they are silent: quiet.wav.",)
    assert len(samples.files) == 4
    with pytest.raises(SweepError, match="is silent"):
        load_samples(found, clips / "quiet.wav", None)
    (clips / "cut.wav").write_bytes(b"RIFF0000")
    with pytest.raises(SweepError, match=r"Cannot read the clip .*cut\.wav"):
        load_samples(found, clips, None)


def test_the_end_of_a_stream_is_held_out_with_the_chunks_that_lead_to_it(tmp_path):
    model, chunks = jobs.stream(tmp_path)
    found = layout(model, chunks)
    assert found.settings["returned"] == {"later": "memory"}
    samples, given = load_samples(found, chunks, None), np.load(chunks)["x"]
    assert place_of(samples.held_out[0]).endswith("index 120")
    last = npz.load_saved(samples.held_out[-1])
    assert np.array_equal(last["x"][:, 0], given) and last["lead_in"] == 190
    assert max(len(npz.load_saved(file)["x"]) for file in samples.calibration) == 120


def test_a_stream_from_an_iterable_says_that_it_was_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "MAX_SAMPLES", 30)
    model, chunks = jobs.stream(tmp_path)
    kept = spool({"x": chunk} for chunk in np.load(chunks)["x"])
    assert "first 30" in load_samples(layout(model, kept), kept, None).notes[0]


def test_given_states_and_a_missing_second_image_are_no_stream(tmp_path):
    model, rng = jobs.stream(tmp_path)[0], np.random.default_rng(0)
    x, memory = (rng.standard_normal((20, width), np.float32) for width in (16, 32))
    np.savez(true := tmp_path / "true.npz", x=x, memory=memory)
    np.savez(zeros := tmp_path / "zeros.npz", x=x, memory=0 * memory)
    assert not is_workload(str(model), zeros) and not is_workload(str(model), true)
    graph = "g (float[1, 16] x, float[1, 16] noise) => (float[1, 16] y) { y = Add(x, noise) }"
    assert not is_workload(str(save(tmp_path / "m.onnx", graph)), tmp_path / "chunks.npz")


def test_a_component_gets_its_own_flags_over_the_common_ones():
    texts = ["threads=2", "precision=w8a16", "ep.soc_model=60", " a b : Precision=W8"]
    flags = parse_flags([*texts, "a b:quant.keep_float=/x:0", "c:target=CPU"])
    assert flags_for("c", flags) == ("threads=2",)
    assert {"precision=w8", "quant.keep_float=/x:0", "threads=2"} < set(flags_for("a b", flags))
    assert "precision=w8a16" in flags_for("d", flags)
    assert combine(["a:threads=1"], ["a:threads=2", "threads=3"]) == ("threads=3", "a:threads=2")
    assert is_lossy("a:precision=w8") and is_raw("a:raw.ep.key=1")
    with pytest.raises(SweepError, match="contradict"):
        parse_flags(["a:threads=1", "a:threads=2"])


def test_the_word_error_rate_is_that_of_all_words_together():
    pairs = [("Oh, hello there!", "oh hello there"), ("a b c d e f g", "a c d e x g h"), ("", "")]
    rows = ({(k, "text"): n for k, n in word_errors(*p, spoken=True).items()} for p in pairs)
    assert Scores(tuple(rows)).by_output(WER)["text"].mean() == pytest.approx(3 / 10)
    assert word_errors(*pairs[0], spoken=False)["edits"] == 2
    assert word_errors("今天天气好", "今天天汽好", spoken=True) == {"edits": 1, "words": 5}


@given(st.text(), st.text())
def test_word_errors_are_a_distance(one, other):
    there, back = word_errors(one, other, False), word_errors(other, one, False)
    assert abs(there["words"] - back["words"]) <= there["edits"] == back["edits"]
    assert word_errors(one, one, True)["edits"] == 0


def test_frames_become_words_with_their_double_letters(tmp_path):
    pytest.importorskip("transformers")
    graph = "g (float[1, n] input_values) => (float[1, m, 6] logits) { logits = Identity(frames) }"
    save(tmp_path / "model.onnx", graph, frames=(1, 2, 6))
    letters = {name: n for n, name in enumerate(["<pad>", "<unk>", "|", "L", "O", "A"])}
    jobs.write_json(tmp_path / "vocab.json", **letters)
    jobs.write_json(tmp_path / "tokenizer_config.json", tokenizer_class="Wav2Vec2CTCTokenizer")
    jobs.write_json(tmp_path / "config.json", architectures=["Wav2Vec2ForCTC"])
    clips = jobs.clips(tmp_path / "clips", 2)
    assert is_workload(str(tmp_path), clips)
    found = layout(tmp_path, clips)
    workload = Workload(found, {}, tmp_path, vocabulary_of(found, None))
    frames = np.array([5, 5, 3, 0, 3, 2, 2, 4])
    assert with_text(workload, {"tokens": frames})["text"] == "ALL O"
