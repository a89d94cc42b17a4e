"""Test FPN. It takes the flags of `mxrepro test`."""

import sys

from mxrepro import cli

if __name__ == "__main__":
    sys.exit(cli.main(["test", *sys.argv[1:]]))
