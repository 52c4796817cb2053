"""All that a person has made in the dashboard, kept on disk. Nothing here knows of Streamlit.

- `home`: where the workspaces lie, and the keys that lead to them.
- `state`: the format of workspace.json, which lists all that a workspace has.
- `ids`: the ids that are made of a model's settings, which must be the same in every release.
- `store`: `Workspace`, which reads and changes one folder.
- `items`: listing, renaming and deleting, which all named things share.
- `images`, `folders`, `models`, `parts` and `outcomes`: each kind of thing in it, and what can be done with it.
- `receiving`: how a colleague's study, or its revision, joins the report.

A workspace's folder looks like this. An item's folder is written first and listed afterwards, and never changes.

    workspace.json      names, settings, and the report's texts and order
    view.json           the address of the latest view
    images/ID/          an uploaded file as it came, or a study's copy of an image
    models/ID/          an uploaded model
    parts/ID/           a part of the report: study.json with that one part, its images, and its arrays
    diagnoses/ID/       study.json with its image, and all that the diagnosis found
    evidence/ID/        the measurements of one result's maps
    folders/ID/         uploaded images for the Dataset page, and their masks
    batches/ID/ID/      a batch over one folder, for one set of choices; unlike the rest, it changes as it runs
"""
