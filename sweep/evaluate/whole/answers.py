"""Scoring a workload by its final answers."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from sweep.device.job import Job
from sweep.evaluate.accuracy.limits import ERROR, TOP1, WER, Limit
from sweep.evaluate.accuracy.metrics import ANSWERS, measure
from sweep.evaluate.accuracy.running import Scores, meanings_in, original_outputs, own_figures
from sweep.evaluate.accuracy.texts import ONLY_WORDS, word_errors
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.rows import Outputs
from sweep.evaluate.setup import Original, Workload
from sweep.evaluate.whole.original import blaming
from sweep.evaluate.whole.recording import following
from sweep.files import stamps
from sweep.workload import npz
from sweep.workload.pipelines.layout import Kind
from sweep.workload.samples.processors import running
from sweep.workload.samples.text import load_tokenizer
from sweep.workload.usercode import PICKLED

_TEXT, _TOKENS, _LEADS = "text", "tokens", "leads"
_FOLLOWED = "next tokens, after the original's; the error is that of their lead over the next best"
_LEADING = "the error is that of each token's lead over the next best, up to the first other one"


def score_answers(
    inspector: Inspector,
    job: Job,
    original: Original,
    files: Sequence[Path],
    limits: Sequence[Limit],
    stop: Callable[[Scores], bool] | None,
) -> Scores:
    """As `score`. Raises UserCodeError where the user's function fails with the original."""
    assert original.model.workload and original.recording
    workload, scores = original.model.workload, Scores()
    blame = partial(blaming, workload.layout, longest_s=original.recording.longest_s)
    with (
        closing(original_outputs(inspector, original.job, files, blame)) as wanted,
        inspector.running(job) as answer,
    ):
        for file, want in zip(files, wanted, strict=True):
            scores += _of_sample(workload, npz.load_saved(file), want, answer, limits)
            if stop and stop(scores):
                break
    return scores


def _of_sample(
    workload: Workload,
    sample: Outputs,
    want: Outputs,
    answer: Callable[[Outputs], Outputs],
    limits: Sequence[Limit],
) -> Scores:
    """A text is run freely. For `top1` the model is fed the original's tokens, in another run."""
    layout, metrics = workload.layout, [limit.metric for limit in limits]
    needs_text = WER in metrics or any(limit.function for limit in limits)
    is_followed = layout.generates and (
        TOP1 in metrics or not (needs_text or layout.kind is Kind.SPEECH)
    )
    row: dict[tuple[str, str], Any] = {}
    taken_for = {}
    if is_followed:
        got = answer({**sample, **following(layout, want)})
        agreed = want[_TOKENS] == got[_TOKENS]
        row = {(TOP1, _TOKENS): agreed.mean(), (ANSWERS, _TOKENS): agreed.size}
        row[ERROR, _TOKENS], taken_for[_TOKENS] = _error(want, got, agreed.size), _FOLLOWED
        if not needs_text:
            return Scores((row,), taken_for)
    got = answer(sample)
    if layout.generates and not is_followed:
        row[ERROR, _TOKENS], taken_for[_TOKENS] = _error(want, got, _shared(want, got)), _LEADING
    want, got = (with_text(workload, each) for each in (want, got))
    texts = [name for name, array in want.items() if array.dtype.kind == "U"]
    for name in texts:
        theirs, ours = (" ".join(map(str, np.ravel(each.get(name, "")))) for each in (want, got))
        found = word_errors(theirs, ours, spoken=layout.kind is Kind.SPEECH)
        row |= {(figure, name): value for figure, value in found.items()}
        taken_for[name] = "words" + ", without case and punctuation" * (layout.kind is Kind.SPEECH)
    is_label = TOP1 in metrics and layout.kind is Kind.OWN
    arrays = {name: a for name, a in want.items() if is_label or name not in texts}
    only = next(iter(workload.files.values())).path
    meanings = meanings_in(only) if arrays and layout.kind is not Kind.OWN else {}
    figures, described = measure(arrays, got, {}, meanings, metrics)
    row |= {(ONLY_WORDS, name): 1 for name in texts if layout.kind is Kind.OWN}
    shown = {} if PICKLED in sample else sample
    return Scores((row | figures | own_figures(limits, shown, want, got),), described | taken_for)


def _shared(want: Outputs, got: Outputs) -> int:
    """The steps at which both had the same tokens so far."""
    if not np.array_equal(want["start"], got["start"]):
        return 1
    pairs = enumerate(zip(want[_TOKENS], got[_TOKENS], strict=False), 1)
    shortest = min(len(want[_TOKENS]), len(got[_TOKENS]))
    return next((step for step, (theirs, ours) in pairs if theirs != ours), shortest)


def _error(want: Outputs, got: Outputs, steps: int) -> float:
    """It moves long before a token changes, so a repair can go by it."""
    theirs, ours = (np.nan_to_num(each[_LEADS].astype(float), nan=0.0) for each in (want, got))
    signs = np.where(want[_TOKENS][:steps] == got[_TOKENS][:steps], 1, -1)
    typical = np.sqrt(np.mean(np.square(theirs.clip(0, 1e6)))) or 1.0
    change = (signs * ours[:steps] - theirs[:steps]).clip(-1e6, 1e6)
    return float(np.sqrt(np.mean(np.square(change))) / typical)


def with_text(workload: Workload, answer: Outputs) -> Outputs:
    if not workload.vocabulary:
        return answer
    files = workload.vocabulary
    tokenizer = _tokenizer(tuple(files.items()), stamps(files.values()))
    # For CTC the blank has to stay until the repeats are merged, or "hello" would lose an "l".
    with running("The tokenizer cannot read the model's tokens", "Give the model's own"):
        text = tokenizer.decode(
            answer[_TOKENS].tolist(), skip_special_tokens=workload.layout.generates
        )
    others = {} if workload.layout.generates else {n: a for n, a in answer.items() if n != _TOKENS}
    return {_TEXT: np.array(text), **others}


@lru_cache(maxsize=2)
def _tokenizer(files: tuple[tuple[str, Path], ...], _stamps: object) -> Any:
    """The stamps are part of the cache's key, so that a file which has changed is read again."""
    return load_tokenizer(dict(files))
