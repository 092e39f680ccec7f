"""Draw a recording as one self-contained HTML page.

python examples/timeline.py night.jsonl night.html
"""

import argparse
import sys
from pathlib import Path

from morning_after.histories import read_histories
from morning_after.page import page

from agentvera_core import AgentveraError


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw a recording as one HTML page.")
    parser.add_argument("recording", type=Path)
    parser.add_argument("page", type=Path)
    parser.add_argument("--title", default="The morning after")
    parser.add_argument("--note", default="", help="a remark under the title")
    args = parser.parse_args()
    if args.page.suffix != ".html":
        parser.error(f"the page's name must end in .html; got {args.page}")
    try:
        html = page(read_histories(args.recording), args.title, args.note)
        args.page.touch(0o600)  # it quotes prompts and answers
        args.page.write_text(html, "utf-8", errors="replace")
    except (AgentveraError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
