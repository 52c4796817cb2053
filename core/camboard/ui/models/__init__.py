"""The Models page's forms."""
