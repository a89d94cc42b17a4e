"""Train FPN, then test it. It takes the flags of `mxrepro train-test`."""

import sys

from mxrepro import cli

if __name__ == "__main__":
    sys.exit(cli.main(["train-test", *sys.argv[1:]]))
