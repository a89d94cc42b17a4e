"""Train FPN end to end. It takes the flags of `mxrepro train`."""

import sys

from mxrepro import cli

if __name__ == "__main__":
    sys.exit(cli.main(["train", *sys.argv[1:]]))
