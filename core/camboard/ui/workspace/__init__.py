"""The Workspace page's lists."""
