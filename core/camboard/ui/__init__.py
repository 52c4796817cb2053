"""The dashboard's own code, which the scripts in pages/ are built from. No other package imports Streamlit.

Streamlit runs a page's script from the top after every click, so whatever must outlast a click lives elsewhere. There
are two homes for it, and a widget is never one of them:

- What a visitor has made is in their workspace, on disk. `shell.entry` ties a browser to it. See `camboard.workspace`.
- What a tab is looking at is its `view`, which `shell.address` writes into the URL and reads back.

The rest can be computed again: `server` has the built models, `session` a tab's latest results, and `background` the
work that goes on while no page waits for it.

Each page has a folder of its name for what only it needs. All pages share these:

- `shell/`: the header with its menus, the sidebar, and the handling of errors.
- `widgets`: boxes and sliders that show a value from one of the two homes, and store each change there.
- `work`: results for the sidebar's choices, computed behind a progress bar and kept for the next click.
- `show`: draws text and the report's blocks.
"""
