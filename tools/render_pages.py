"""Render pages, receipts, tables and banners with word boxes, in the ICDAR 2015 format."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from mxrepro.dataset.synthetic.rendered_pages import write_pages
from mxrepro.errors import MxreproError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new or empty folder")
    parser.add_argument("--count", type=int, default=1000, help="number of pages (1000)")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same pages")
    parser.add_argument("--fonts", type=Path, help="a folder of more .ttf and .otf fonts")
    args = parser.parse_args(argv)
    if args.count < 1:
        parser.error(f"--count is {args.count}; give 1 or more")
    if not 0 <= args.seed < 2**32:
        parser.error(f"--seed is {args.seed}; give 0 to {2**32 - 1}")
    try:
        write_pages(args.out, args.count, args.seed, args.fonts)
    except (MxreproError, OSError) as error:
        print(f"render_pages: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(f"Wrote {args.count} pages in {args.out}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
