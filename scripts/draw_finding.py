"""Draws the README's picture of a finding from what `check` really prints.

Usage: draw_finding.py PATH_TO_PARTYWALL
"""

import html
import os
import re
import subprocess
import sys
from pathlib import Path

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
COLOURS = {
    "91": "#ff8a80",
    "92": "#72d398",
    "33": "#f0c05e",
    "94": "#93b2fb",
    "96": "#7fd6e0",
}
CELL, LINE, MARGIN = 7.83, 19, 20


def spans(line: str) -> str:
    """One line of terminal output as SVG text."""
    drawn, weight, fill = "", "", ""
    for index, part in enumerate(re.split(r"\x1b\[(\d*)m", line)):
        if index % 2 == 0:
            drawn += f"<tspan{weight}{fill}>{html.escape(part)}</tspan>" if part else ""
        elif part == "1":
            weight = ' font-weight="bold"'
        elif part in COLOURS:
            fill = f' fill="{COLOURS[part]}"'
        else:
            weight = fill = ""
    return drawn


def main() -> None:
    command = [str(Path(sys.argv[1]).resolve()), "check", "schema.sql"]
    colours = {**os.environ, "CLICOLOR_FORCE": "1", "NO_COLOR": ""}
    run = subprocess.run(
        command, cwd=IMAGES, env=colours, capture_output=True, text=True, check=False
    )
    if run.returncode != 1:
        sys.exit(f"expected a leak: {run.stdout}{run.stderr}")
    shown = "\n\n".join(run.stdout.split("\n\n")[:2])
    lines = ["$ partywall check schema.sql", *shown.splitlines()]
    columns = max(len(re.sub(r"\x1b\[\d*m", "", line)) for line in lines)
    width, height = round(columns * CELL) + 2 * MARGIN, len(lines) * LINE + 2 * MARGIN
    rows = "".join(
        f'<text x="{MARGIN}" y="{MARGIN + 14 + row * LINE}" xml:space="preserve">'
        f"{spans(line)}</text>\n"
        for row, line in enumerate(lines)
    )
    (IMAGES / "finding.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        ' font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="13"'
        ' fill="#edebe6">\n<rect width="100%" height="100%" rx="8" fill="#1d1d1b"/>\n'
        f"{rows}</svg>\n",
        encoding="utf-8",
    )


if __name__ == "__main__":
    main()
