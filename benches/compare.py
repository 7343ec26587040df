"""Runs the whole comparison with the CUDA peers and Burn, and rewrites its table and chart in docs/.

Run it from the repository's root, on a large NVIDIA GPU, with numpy, scipy, torch, cupy, flashlib and
sentence-transformers. Each benchmark checks its results before it times them, and nothing is written unless
all succeed.
"""

import argparse
import html
import math
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

PARTS = {
    "matmul": ["cublas", "data"],
    "matching": ["flashlib", "sentences", "nearest", "one"],
    "spmv": ["products"],
    "primitives": ["reduce", "scan", "sort", "cg"],
    "transfers": ["torch"],
}
TABLE = re.compile(r"(?<=<!-- comparison -->\n).*(?=<!-- end -->)", re.DOTALL)
# In pixels: where a ratio of 1 lies, a factor of two, and a row.
PAR, OCTAVE, PITCH = 560, 60, 20


@dataclass
class Row:
    work: str
    ours: float
    peer: str
    theirs: float
    note: str

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def commands(built: Path | None, matrices: list[str]) -> list[list[str]]:
    chosen = {**PARTS, "primitives": [*PARTS["primitives"], *matrices]}
    if built:
        return [[str(built / bench), *parts] for bench, parts in [*chosen.items(), ("cubecl", [])]]
    own = [["cargo", "bench", "--all-features", "--bench", bench, "--", *parts] for bench, parts in chosen.items()]
    burn = "cargo run --release --manifest-path benches/cubecl/Cargo.toml --target-dir target/cubecl --example cubecl"
    return [*own, burn.split()]


def measure(benchmarks: list[list[str]]) -> list[Row]:
    rows = []
    for command in benchmarks:
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        print(output, end="", flush=True)
        for line in output.splitlines():
            if line.startswith("row\t"):
                _, work, ours, peer, theirs, note = line.split("\t")
                rows.append(Row(work + (", beside Burn" if peer == "Burn" else ""), float(ours), peer, float(theirs), note))
    return rows


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.0f} us"


def table(rows: list[Row]) -> str:
    lines = ["| Work | gpuslice | Compared with | Speed-up | |", "|---|---|---|---|---|"]
    for row in rows:
        ratio = f"{row.ratio:.2f}" + (", slower" if row.ratio < 0.995 else "")
        lines.append(f"| {row.work} | {duration(row.ours)} | {row.peer} {duration(row.theirs)} | {ratio} | {row.note} |")
    return "\n".join(lines) + "\n"


def chart(rows: list[Row]) -> str:
    """Bars on a logarithmic scale, so that half the speed is as long as twice the speed."""
    width, height = PAR + 5 * OCTAVE, PITCH * (len(rows) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="{PAR}" y="15" text-anchor="middle">gpuslice is slower | gpuslice is faster</text>',
    ]
    for place, row in enumerate(rows, 1):
        top, length = PITCH * place + 5, OCTAVE * math.log2(row.ratio)
        colour = "#2a7ab0" if length >= 0 else "#d1495b"
        parts += [
            f'<text x="8" y="{top + 11}">{html.escape(row.work)}</text>',
            f'<rect x="{PAR + min(length, 0):.0f}" y="{top}" width="{abs(length):.0f}" height="14" fill="{colour}"/>',
            f'<text x="{PAR + max(length, 0) + 5:.0f}" y="{top + 11}">{row.ratio:.2f}</text>',
        ]
    return "\n".join([*parts, f'<path d="M{PAR} {PITCH}V{height - 10}" stroke="black"/>', "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--built", type=Path, help="a folder of the benchmarks by name, for a machine without cargo")
    parser.add_argument("matrices", nargs="*", help="Matrix Market files, each of which adds a row of conjugate gradients")
    arguments = parser.parse_args()
    rows = measure(commands(arguments.built, arguments.matrices))
    page = Path("docs/performance.md")
    page.write_text(TABLE.sub(lambda _: table(rows), page.read_text(encoding="utf-8")), encoding="utf-8")
    Path("docs/comparison.svg").write_text(chart(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
