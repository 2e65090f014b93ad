import json

from sweep.knowledge.curate import all_findings, all_notes, check, find
from sweep.lab.autoconfig.knowledge import import_knowledge


def test_prose_becomes_findings_that_never_skip_or_notes(space):
    titles = ["gelu_fusion with opset21 is slower", "gelu_fusion is neutral", "Cool the laptop"]
    claims = [{"id": f"npu-{n}", "title": title} for n, title in enumerate(titles)]
    file = space.root / "theirs.json"
    document = {"_meta": {"ep": "qnn", "device": "npu"}, "findings": claims}
    file.write_text(json.dumps(document), encoding="utf-8")
    import_knowledge(space, file)
    target, found = find(space, "npu-0")
    assert (target, found.effect, found.flags) == ("qnn_npu", "slower", ("opset=21", "gelu_fusion"))
    assert found.status == "reported" and not found.prunes
    assert [note.summary for note in all_notes(space)] == titles[1:]


def test_the_published_files_lose_no_entry_and_change_no_skip(space, shared):
    def skips():
        return [finding for _, finding in all_findings(space) if finding.prunes]

    before, folder = skips(), shared / "snapdragon"
    import_knowledge(space, folder)
    assert skips() == before
    stored = {file: file.read_text(encoding="utf-8") for file in space.knowledge.glob("*.json")}
    for file in (folder / "ep_device_knowledge").iterdir():
        for claim in json.loads(file.read_text(encoding="utf-8"))["findings"]:
            assert f"autoconfig-{claim['id']}" in "".join(stored.values())
        import_knowledge(space, file)
    assert all(file.read_text(encoding="utf-8") == text for file, text in stored.items())
    assert not any(map(check, stored))
