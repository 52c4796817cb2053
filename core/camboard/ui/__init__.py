"""The dashboard's own code, which the scripts in pages/ are built from. No other package imports Streamlit.

Streamlit runs a page's script from the top after every click, so whatever must outlast a click is kept here.

What is kept, from the longest-lived to the shortest:

- `server`: what all visitors share, such as the built models.
- `workspace`: one visitor's uploads and report, which survive a reload.
- `session`: one browser tab's choices and results. `address` mirrors the choices in the URL.

What the pages share:

- `frame`: the header, the Display and "Add to report" menus, and the handling of errors.
- `sidebar`: the choice of image, models, classes, methods and layers.
- `work`: results for those choices, computed behind a progress bar and remembered.
- `show`: draws text and the report's blocks.

What belongs to particular pages:

- Compare: `cell_grid` draws the heatmaps, and `presets` lists the examples.
- Stability: `diagnoses` runs a diagnosis in the background, and `gallery` lists the examples.
- Dataset: `datasets` finds or makes the batch to show.
- Models: `model_forms` draws the forms, and `uploads` takes in a model.
- Report: `report_editor` edits the parts, `report_files` makes the files, and `uploads` takes in a study.
"""
