"""The Evidence page's tests, which run in the background."""
