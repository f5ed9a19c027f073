"""Draws docs/benchmarks.svg from the table of costs beside Eureka in docs/benchmarks.md."""

import re

from sandbox import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"
LEFT, PER_TIMES, ROW, WIDEST = 230, 80, 26, 5.0


def chart() -> str:
    rows = re.findall(r"^\| ([^|]+) \| 5,000 \|.* \| ([\d.]+)x \|", PAGE.read_text(), re.MULTILINE)
    bottom, parts = 40 + ROW * len(rows), []
    for number, (name, ratio) in enumerate(rows):
        y, width = 40 + ROW * number, min(float(ratio), WIDEST) * PER_TIMES
        colour = "#17804a" if float(ratio) >= 1 else "#c4262e"
        figure = f"{ratio}x{' →' if float(ratio) > WIDEST else ''}"
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{LEFT + max(width, PER_TIMES) + 6:.0f}" y="{y + 14}">{figure}</text>',
        ]
    even = LEFT + PER_TIMES
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>',
        '<text x="14" y="24" font-weight="bold">'
        "Eureka's CPU per request over pulsegate's, with 5,000 instances</text>",
        *parts,
        f'<path d="M{even} 34V{bottom}" stroke="#000" stroke-dasharray="3"/>',
        f'<text x="{even}" y="{bottom + 16}" text-anchor="middle">the same as Eureka</text>',
        "</svg>\n",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.with_suffix(".svg").write_text(chart())
