"""Diagnosing an unmodified script: launch it several times, and compare what its modules did."""
