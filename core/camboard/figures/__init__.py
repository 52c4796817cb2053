"""Arrays -> pictures and charts, as plain values that pages and reports both draw."""
