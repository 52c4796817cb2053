"""Maps and blocks turned into pixels, charts and HTML."""
