"""Tests of whether a map deserves belief: faithfulness, sanity checks and sensitivity."""
