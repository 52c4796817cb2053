"""What surrounds every page: the way in, the address, the header and the sidebar."""
