"""The Report page's editor, its files, its figure, and the opening of another's study."""
