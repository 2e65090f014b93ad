"""The search of a workload, on made-up components whose times and errors add up."""

from dataclasses import dataclass, replace

from hypothesis import given
from hypothesis import strategies as st

from sweep.evaluate.accuracy.record import Accuracy
from sweep.evaluate.scoring import Part, Scored
from sweep.study.journal import Journal
from sweep.study.observations import Check, ListChanges, Observation, Score
from sweep.study.select import Ranking
from sweep.study.strategies.joining import most_behind
from sweep.study.strategies.search import Space
from sweep.transform.flags.components import component_of
from tests.study.world import World

FAST, SAFE = "precision=int8_dynamic", "precision=w8"


@dataclass
class Job(World):
    """`ratios` has the share of the whole time that each flag saves."""

    def truth(self, flags):
        saved = sum(self.ratios.get(flag, 0) for flag in flags)
        return 1 - saved, 1 - sum(self.losses.get(flag, 0) for flag in flags)

    def space(self, **more):
        whole = super().space()
        names = dict.fromkeys(map(component_of, self.ratios))
        recipes = {n: [(f,) for f in self.ratios if component_of(f) == n] for n in names}
        parts = [
            Space(whole.target, whole.choices, recipes=own, component=name, share=1 / len(names))
            for name, own in recipes.items()
        ]
        return replace(whole, components=parts, confirms_early=False)

    def _outcome(self, request, journal):
        return () if isinstance(request, ListChanges) else super()._outcome(request, journal)


def job(first_loss, second_loss):
    ratios = {f"a:{FAST}": 0.4, f"a:{SAFE}": 0.2, f"b:{FAST}": 0.2, f"b:{SAFE}": 0.15}
    losses = {f"a:{FAST}": first_loss, f"b:{FAST}": second_loss}
    losses |= {f"a:{SAFE}": 0.0005, f"b:{SAFE}": 0.0005}
    return Job(ratios, losses, limit="cosine=0.99")


def test_the_winners_of_the_components_are_joined():
    assert job(0.004, 0.004).play().recommended.flags == (f"a:{FAST}", f"b:{FAST}")


def test_the_component_that_loses_most_for_the_least_time_steps_back():
    assert job(0.007, 0.007).play().recommended.flags == (f"a:{FAST}", f"b:{SAFE}")


@given(st.floats(0.001, 0.02), st.floats(0.001, 0.02), st.integers(1, 25))
def test_the_whole_keeps_the_limit_wherever_the_search_was_cut(first, second, cut):
    world = job(first, second)
    unbroken = world.journal()
    best = Ranking(unbroken.passed, world.rules).recommended
    ratio, cosine = world.truth(best.flags)
    assert cosine >= 0.99 and ratio <= 0.65 + 1e-9
    resumed = world.journal(start=Journal.of(unbroken.observations[:cut]))
    assert Ranking(resumed.passed, world.rules).recommended.flags == best.flags


def test_the_time_goes_by_the_shares():
    world, journal = job(0, 0), Journal()
    for flag, seconds in ((f"a:{FAST}", 20), (f"b:{FAST}", 10)):
        request = Check(world.space().choices.configure((flag,), journal))
        journal = journal.then(Observation(request, world.candidate(flag, (flag,)), seconds))
    assert most_behind(journal, {"a": 0.8, "b": 0.2}) == "a"
    assert most_behind(journal, {"a": 0.6, "b": 0.4}) == "b"


class Transcript(Job):
    """`losses` are errors of the scores. The held-out texts have near-ties that any tips."""

    def _outcome(self, request, journal):
        if not isinstance(request, Score):
            return super()._outcome(request, journal)
        error, held_out = (
            1 - self.truth(journal.entries[request.name].flags)[1],
            request.part is Part.HELD_OUT,
        )
        wer = 0.0 if error < 1e-4 else 0.08 if held_out else error
        figures = {
            "wer": wer,
            "error": error,
            "intervals": {"wer": (0, wer + 0.02 if wer else 0.39)},
        }
        meets = wer <= 0.05 if held_out else None
        return Scored(
            Accuracy(**figures, samples=40, held_out=held_out, meets=meets, origin="samples"),
            meets is False,
        )


def test_refused_texts_speak_against_every_like_error():
    ratios = {
        "a:flash_attention_fusion": 0.07,
        f"b:{SAFE}": 0.2,
        f"b:{FAST}": 0.19,
        "b:precision=w4": 0.15,
    }
    losses = {f"b:{SAFE}": 0.013, f"b:{FAST}": 0.012, "b:precision=w4": 1e-6}
    world = Transcript(ratios, losses, limit="wer=0.05")
    ranking = world.play()
    assert ranking.recommended.flags == ("a:flash_attention_fusion", "b:precision=w4")
    assert sum(bool(each.held_out and each.held_out.misses) for each in ranking.entries) == 1
