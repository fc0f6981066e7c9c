"""A file's notes keep their code, severity and remedy wherever they go."""

import json
import pickle

import pytest

from specbranch.analysis import read
from specbranch.analysis.jobs.background import Status
from specbranch.analysis.readers.evidence import Evidence
from specbranch.analysis.readers.extracts import extract_text
from specbranch.app.cli.printing import print_notes
from specbranch.sim import InputError
from specbranch.sim.support.notes import remark, warning
from tests.analysis.readers.test_clients import guidellm
from tests.notes import kinds
from tests.samples import written


def fields_of(notes):
    return [(note.code, note.severity, note.text, note.remedy) for note in notes]


@pytest.fixture
def report(tmp_path):
    return written(tmp_path, json.dumps(guidellm({})), "report.json")


def test_a_note_among_other_files_names_its_own(report):
    ((code, severity, text, remedy),) = fields_of(read(report).notes)
    assert (severity, remedy) == ("warning", ("gamma",))
    assert fields_of(Evidence.read(report).notes) == [(code, severity, f"report.json: {text}", remedy)]


def test_a_word_in_a_files_name_hides_no_note(report):
    renamed = report.rename(report.with_name("headline.json"))
    renamed.write_bytes(renamed.read_bytes().replace(b"{", b'{"caf\xe9": 1, ', 1))
    assert kinds(Evidence.read(renamed).notes) == [("not_unicode", "warning"), ("assumed_gamma", "warning")]


def test_an_extract_keeps_its_notes_whole(report, tmp_path):
    found = read(report)
    extract = written(tmp_path, extract_text(found, None, lacks_gamma=True))
    assert fields_of(read(extract).notes) == fields_of(found.notes)


def test_an_extract_leaves_out_what_a_note_quotes(report, tmp_path):
    note = pickle.loads(pickle.dumps(warning("unread_field", "ep is not read.").quoting("It is 'private'.")))
    text = extract_text(read(report).model_copy(update={"notes": [note]}), None, lacks_gamma=True)
    assert "private" in note and "private" not in text
    assert kinds(read(written(tmp_path, text)).notes) == [("unread_field", "warning")]


@pytest.mark.parametrize("damaged", [["code"], ["code", "fatal", "Text.", []], 3])
def test_an_extract_with_a_damaged_note_is_refused(report, tmp_path, damaged):
    extract = json.loads(extract_text(read(report), None, lacks_gamma=True)) | {"notes": [damaged]}
    with pytest.raises(InputError, match="is damaged"):
        read(written(tmp_path, json.dumps(extract)))


def test_a_measurements_status_keeps_its_notes_whole():
    notes = [warning("slow", "It waits.", "ttft_ms")]
    stored = Status(kind="race", options={}, notes=notes).model_dump_json()
    assert fields_of(Status.model_validate_json(stored).notes) == fields_of(notes)


def test_the_terminal_goes_by_severity_and_not_by_words(capsys):
    print_notes([remark("a", "It is so. Set more.", "limit"), warning("b", "The fit misses by 40%.")] * 2)
    assert capsys.readouterr().err.splitlines() == [
        "Warning: The fit misses by 40%.",
        "Note: It is so. Set more. Set --limit.",
    ]
