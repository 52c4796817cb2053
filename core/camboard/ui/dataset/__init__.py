"""The Dataset page's images, its runs over them, and the choice of what to show."""
