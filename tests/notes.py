"""Tests know a note as code does, and not by its words."""


def kinds(notes):
    return [(note.code, note.severity) for note in notes]
