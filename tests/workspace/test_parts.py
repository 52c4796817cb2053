"""The parts of a workspace's report: stored, sent, opened and replayed."""

import io
from dataclasses import replace

import numpy as np

import camboard
from camboard.report.blocks import Section
from camboard.report.formats.bundle import read_bundle, uploaded_bundle
from camboard.report.formats.data_files import zip_bytes
from camboard.report.formats.parts import Part, array_files, study_files
from camboard.report.render.heatmap import picture
from camboard.report.sections.comparison import comparison_section
from camboard.report.style import Style
from camboard.util.files import content_digest
from camboard.workspace import home, parts
from camboard.workspace.receiving import Added, add_bundle
from camboard.workspace.store import Workspace
from tests.helpers.nets import RESNET, assert_close, embedder, tiny, to_tensor
from tests.helpers.paths import recipe
from tests.helpers.workspaces import shown_parts


def part_of(result):
    return Part.of(comparison_section(result, Style()), result, Style())


def sent(workspace):
    shown = shown_parts(workspace)
    return zip_bytes(study_files(shown, parts.report_of(workspace, shown)))


def test_a_stored_part_draws_the_same_pictures_without_its_model(workspace, photo):
    flipped = tiny()[0], lambda image: to_tensor(image).flip(2)
    results = [
        camboard.compare([photo, photo.rotate(40)], [recipe("detector"), flipped]),
        camboard.compare(photo, RESNET, "last", crop=True),
    ]
    for result in results:
        parts.add_part(workspace, part_of(result))
    for part, result in zip(shown_parts(workspace), results, strict=True):
        for stored, cell in zip(part.drawable()[0], result.cells, strict=True):
            assert picture(stored, Style()) == picture(cell, Style())
    parts.add_part(workspace, part_of(camboard.compare(photo, (embedder(), to_tensor), like="sample:cat")))
    assert shown_parts(workspace)[2].drawable()[0][0].marks.inset.size == (160, 106)


def test_opening_a_study_keeps_the_visitors_texts_and_edits(workspace, photo):
    result = camboard.compare(photo, tiny())
    (first, is_new), (second, is_new_again) = (parts.add_part(workspace, part_of(result), "Sent") for _ in range(2))
    assert first == second == 1
    assert is_new
    assert not is_new_again
    for key in ("title", "notes"):
        parts.set_text(workspace, key, f"old {key}")
    study = uploaded_bundle({"study.zip": sent(workspace)})
    parts.edit_part(workspace, workspace.state.parts[0].id, title="Edited", notes="since")
    parts.set_text(workspace, "title", "new title")
    assert add_bundle(workspace, study) == Added(known=1)
    assert [(part.title, part.notes) for part in workspace.state.parts] == [("Edited", "since")]
    assert workspace.state.texts["title"] == "new title"

    colleague = home.workspace_at(home.new_key())
    assert (add_bundle(colleague, study), colleague.state.texts["title"]) == (Added(new=1), "old title")
    assert_close(
        np.load(io.BytesIO(array_files(shown_parts(colleague))["1-sent/maps.npz"]))["map1"], result.cells[1].map
    )


def test_a_replay_checks_every_part_and_names_those_that_it_cannot(workspace, photo, tmp_path, cli):
    parts.add_part(workspace, part_of(camboard.compare(photo, RESNET, "last")), "Library")
    parts.add_part(workspace, part_of(camboard.compare(photo.rotate(9), recipe("healthy"))), "Own")
    parts.add_part(workspace, Part.of(Section(title="Folder", findings=["The maps agree."])))
    (tmp_path / "study.zip").write_bytes(sent(workspace))
    status, printed = cli("replay", tmp_path / "study.zip", "--out", tmp_path / "a")
    assert status == 1
    assert "Not checked: part 2, “Own”; part 3, “Folder”" in printed
    whole = camboard.replay(tmp_path / "study.zip", recipe("healthy"))
    assert whole.matches
    assert len(whole.checks) == 3
    assert list(whole.unchecked) == ["part 3, “Folder”"]
    other = camboard.replay(tmp_path / "study.zip", recipe("new_head"))
    assert {check.what[:6] for check in other.checks if not check.matches} == {"part 2"}


def test_a_revised_study_brings_its_notes_and_loses_none_of_the_receivers(workspace, photo):
    parts.add_part(workspace, part_of(camboard.compare(photo, tiny())), "Sent", "first")
    part_id, colleague = workspace.state.parts[0].id, home.workspace_at(home.new_key())

    def send(notes):
        parts.edit_part(workspace, part_id, notes=notes)
        parts.set_text(workspace, "summary", f"summary {notes}")
        add_bundle(colleague, study := uploaded_bundle({"study.zip": sent(workspace)}))
        return study

    earliest = send("first")
    latest = send("second")
    for study, text in ((latest, "second"), (earliest, "first"), (latest, "second")):
        add_bundle(colleague, study)
        assert (colleague.state.parts[0].notes, colleague.state.texts["summary"]) == (text, f"summary {text}")
    parts.edit_part(colleague, part_id, notes="my doubt")
    send("third")
    assert (colleague.state.parts[0].notes, colleague.state.texts["summary"]) == ("my doubt\n\nthird", "summary third")
    send("my doubt\nA:\nok")
    parts.edit_part(colleague, part_id, notes="A:\nok\nB:\nbad\nnoted")
    send("A:\nok\nC:\nbad\nD:\nok")
    assert colleague.state.parts[0].notes == "A:\nok\nB:\nbad\nnoted\n\nC:\nbad\nD:\nok"


def test_a_senders_summary_and_the_mark_of_an_old_verdict_always_arrive(workspace, tmp_path):
    def verdict(name, **more):
        return replace(Part.of(Section(title=name, summary=f"{name} is stable.", findings=["Stable."])), **more)

    def receive(receiver):
        return add_bundle(receiver, uploaded_bundle({"study.zip": sent(workspace)}))

    fresh, busy = (Workspace(tmp_path / name) for name in ("fresh", "busy"))
    parts.add_part(busy, verdict("mine"))
    (weights := tmp_path / "best.pt").write_text("old")
    parts.add_part(workspace, verdict("a", made_from={str(weights): content_digest(weights)}))
    parts.add_part(workspace, verdict("b"))
    parts.set_text(workspace, "summary", "Use it.")
    receive(fresh)
    weights.write_text("newer")
    parts.delete_part(workspace, workspace.state.parts[1].id)
    parts.set_text(workspace, "summary", "Do not use it.")
    assert receive(fresh).left == 1
    assert fresh.state.texts["summary"] == "Do not use it."
    assert shown_parts(fresh)[0].section.summary.startswith("Old verdict")
    receive(busy)
    assert not busy.state.texts.get("summary")
    assert [part.notes for part in busy.state.parts] == ["", "Do not use it.", ""]
    parts.set_text(workspace, "summary", "It is fine after all.")
    assert receive(busy).left == 0
    assert [part.notes for part in busy.state.parts] == ["", "It is fine after all.", ""]
    add_bundle(workspace, uploaded_bundle({"study.zip": sent(fresh)}))
    assert workspace.state.texts["summary"] == "It is fine after all."


def test_a_study_that_comes_back_from_two_readers_keeps_both_comments_and_its_removals(workspace, tmp_path):
    for title in "ab":
        parts.add_part(workspace, Part.of(Section(title=title)))
    for key in ("notes", "summary"):
        parts.set_text(workspace, key, "Mine.")
    first, returns = sent(workspace), []
    for name in ("One", "Two"):
        add_bundle(reader := Workspace(tmp_path / name), uploaded_bundle({"study.zip": first}))
        parts.set_text(reader, "notes", f"Mine.\n{name}.")
        returns.append(sent(reader))
    parts.edit_part(workspace, workspace.state.parts[1].id, removed=True)
    for study in (*returns, first):
        add_bundle(workspace, uploaded_bundle({"study.zip": study}))
        parts.add_part(workspace, Part.of(Section(title="later")))
    assert (workspace.state.texts["notes"].split(), workspace.state.texts["summary"]) == (
        ["Mine.", "One.", "Two."],
        "Mine.",
    )
    assert [part.section.title for part in shown_parts(workspace)] == ["a", "later"]


def test_a_study_that_python_saved_again_with_other_texts_is_a_revision(workspace, photo, tmp_path):
    result = camboard.compare(photo, tiny())
    for text in ("the ears", "the eyes"):
        camboard.save(result, tmp_path / text, notes=text, summary=f"It looks at {text}.")
        add_bundle(workspace, read_bundle(tmp_path / text))
    assert (workspace.state.texts["notes"], workspace.state.texts["summary"]) == ("the eyes", "It looks at the eyes.")
    assert not workspace.state.parts


def test_a_part_that_is_added_again_after_its_file_changed_is_no_longer_old(workspace, photo, tmp_path):
    part, file = part_of(camboard.compare(photo, tiny())), tmp_path / "mine.py"
    for text in ("one", "another"):
        file.write_text(text)
        assert all(one.section.summary.startswith("Old verdict") for one in shown_parts(workspace))
        parts.add_part(workspace, replace(part, made_from={str(file): content_digest(file)}))
        assert [one.section.summary for one in shown_parts(workspace)] == [part.section.summary]


def test_two_readers_copies_of_a_third_persons_study_both_keep_their_comments(workspace, tmp_path):
    parts.add_part(author := Workspace(tmp_path / "author"), Part.of(Section(title="a")))
    for name in ("One", "Two"):
        add_bundle(reader := Workspace(tmp_path / name), uploaded_bundle({"study.zip": sent(author)}))
        parts.edit_part(reader, reader.state.parts[0].id, notes=f"{name} doubts it.")
        parts.set_text(reader, "notes", f"{name}.")
        add_bundle(workspace, uploaded_bundle({"study.zip": sent(reader)}))
    assert workspace.state.parts[0].notes == "One doubts it.\n\nTwo doubts it."
    assert workspace.state.texts["notes"] == "One.\n\nTwo."
