"""Draws the text on standard input as a terminal would show it: `scripts/demo | python3 scripts/picture.py`."""

import html
import sys
from pathlib import Path

# In pixels: a character's cell, and the margin.
WIDTH, HEIGHT, MARGIN = 7.8, 16, 14
SHADES = {"░": 0.25, "▒": 0.5, "▓": 0.75, "█": 1.0}


def main() -> None:
    lines = sys.stdin.read().splitlines()
    width, height = round(WIDTH * max(map(len, lines))) + 2 * MARGIN, HEIGHT * len(lines) + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" fill="#d8dee9">',
        f'<rect width="{width}" height="{height}" rx="6" fill="#1d2129"/>',
    ]
    for row, line in enumerate(lines):
        top, text = MARGIN + HEIGHT * row, "".join(" " if letter in SHADES else letter for letter in line).rstrip()
        for shade, opacity in SHADES.items():
            cells = [f"M{MARGIN + WIDTH * at:.1f} {top}h{WIDTH}v{HEIGHT}h-{WIDTH}z" for at, own in enumerate(line) if own == shade]
            parts += [f'<path d="{"".join(cells)}" fill="#5fb3e8" opacity="{opacity}"/>'] if cells else []
        font = f'font-family="monospace" font-size="13" xml:space="preserve" textLength="{WIDTH * len(text):.1f}"'
        parts += [f'<text x="{MARGIN}" y="{top + 12}" {font}>{html.escape(text)}</text>'] if text else []
    Path("docs/demo.svg").write_text("\n".join([*parts, "</svg>\n"]), encoding="utf-8")


if __name__ == "__main__":
    main()
