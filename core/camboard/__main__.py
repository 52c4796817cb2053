"""Lets `python -m camboard` do what the `camboard` command does."""

import sys

from camboard.cli import main

sys.exit(main())
