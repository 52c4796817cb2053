"""The dashboard's own code, which the scripts in pages/ are built from. No other package imports Streamlit.

Streamlit runs a page's script from the top after every click, so whatever must outlast a click lives elsewhere. There
are two homes for it, and a widget is never one of them:

- What a visitor has made is in their workspace, on disk. `entry` ties a browser to it. See `camboard.workspace`.
- What a tab is looking at is its `view`, which `address` writes into the URL and reads back.

The rest can be computed again: `server` has the built models, `session` a tab's latest results, and `background` the
work that goes on while no page waits for it.

What the pages share:

- `frame`: the header, the Display and "Add to report" menus, and the handling of errors.
- `widgets`: boxes and sliders that show a value from one of the two homes, and store each change there.
- `sidebar`: the choice of images, models, classes, methods and layers.
- `work`: results for those choices, computed behind a progress bar and remembered.
- `show`: draws text and the report's blocks.

What belongs to particular pages:

- Compare: `cell_grid` draws the heatmaps, and `presets` lists the examples.
- Channels: `switches` chooses the channels to leave out.
- Stability: `diagnoses` runs and keeps a diagnosis, and `gallery` lists the examples.
- Dataset: `datasets` finds or makes the batch to show.
- Models: `model_forms` takes in a model and its settings.
- Report: `report_editor` edits it, `report_files` offers its files, `figure` its figure, and `studies` opens another's.
- Workspace: `inventory` lists, renames and deletes.
"""
