"""The Dataset page's concepts, each with a box for its name and a button that tries it as a shortcut."""

from pathlib import Path

import streamlit as st

from camboard.batch.concepts import choices
from camboard.batch.concepts.results import Concept, ModelConcepts
from camboard.batch.dataset import Dataset
from camboard.report.sections import concepts
from camboard.ui import show
from camboard.ui.dataset.shortcuts import keep_in
from camboard.ui.session import current_session
from camboard.ui.widgets import callback, pick_one, tied
from camboard.workspace.store import new_id


def draw_concepts(dataset: Dataset) -> None:
    """Draws one model's concepts and those behind its mistakes, and then what the models share."""
    if not (models := concepts.concepts_of(dataset).models):
        return
    names = {model: dataset.short_names[model] for model in models}
    own = models[pick_one("The concepts of", "dataset.concepts", names, width=300) if len(names) > 1 else min(names)]
    title, said, _, explained = concepts.model_blocks(own, names[own.model])
    show.blocks([title, said], "concepts")
    for at, concept in enumerate(own.concepts):
        if at % concepts.PER_ROW == 0:
            columns = st.columns(concepts.PER_ROW, gap="xsmall")
        with columns[at % concepts.PER_ROW].container(gap="xxsmall"):
            show.tile(concepts.concept_tile(own, concept))
            if dataset.out:
                _controls(dataset.out, own, concept)
    show.blocks([explained, *concepts.confusion_blocks(dataset, own), *concepts.pair_blocks(dataset)], "by-concept")


def _controls(out: Path, own: ModelConcepts, concept: Concept) -> None:
    session, key = current_session(), new_id(out, own.model, concept.pattern)

    def name(new: str) -> None:
        keep_in(out, lambda: choices.name_concept(out, own, concept.number, new))

    def suspect() -> None:
        keep_in(out, lambda: choices.suspect_concept(out, own, concept.number))
        session.wanted_search = out

    label, ties = f"The name of concept {concept.number}", tied(f"concept-{key}", concept.name, name)
    st.text_input(
        label, concept.name, choices.LONGEST_NAME, placeholder="Name it", label_visibility="collapsed", **ties
    )
    if choices.class_to_try(own, concept) and not concept.is_suspected:
        meaning = "Pastes its patches on images of the other classes, to see whether the answers follow them."
        st.button(
            "Is it a shortcut?", f"suspect-{key}", meaning, callback(suspect), type="tertiary", icon=":material/search:"
        )
