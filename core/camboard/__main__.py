import sys

from camboard.cli import main

sys.exit(main())
