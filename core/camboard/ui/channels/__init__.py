"""The Channels page's controls."""
