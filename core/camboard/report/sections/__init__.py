"""Turns results into sentences and blocks, which pages and reports both show."""
