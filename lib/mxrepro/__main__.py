"""`python -m mxrepro`."""

from mxrepro.cli import main

raise SystemExit(main())
