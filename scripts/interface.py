"""Prints the public interface, an item a line: the library's, the command line's flags, and the fields of its JSON.

It reads what `cargo doc --all-features` and `scripts/test` have left in target/.
"""

import html
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

DOCS = Path("target/doc/gpuslice")
BINARY = Path("target/debug/gpuslice").resolve()
REEXPORTED = ("struct.f16.html",)
AUTO_TRAITS = ("Send", "Sync", "Unpin")


def plain(markup: str) -> str:
    text = html.unescape(re.sub(r"<summary.*?</summary>|<[^>]*>", "", markup.replace("<div", " <div")))
    return " ".join(text.split()).replace("( ", "(").replace(", )", ")").replace(" ⓘ", "").rstrip(",")


def item(page: Path) -> Iterator[str]:
    """Its declaration, and each impl with its methods. What every type gets from other crates is left out."""
    own, _, rest = page.read_text(encoding="utf-8").partition('id="synthetic-implementations"')
    own = re.sub(r'id="deref-methods.*?id="trait-implementations"', "", own, flags=re.DOTALL)
    yield from map(plain, re.findall(r'<pre class="rust item-decl">(.*?)</pre>', own, re.DOTALL))
    is_trait = False
    for level, markup in re.findall(r'<h([34]) class="code-header">(.*?)</h[34]>', own, re.DOTALL):
        text = plain(markup)
        if text.startswith("impl"):
            is_trait = " for " in text
            yield from [text] if "StructuralPartialEq" not in text else []
        elif level == "4" and (not is_trait or text.startswith("type")):
            yield "    " + text
    automatic = map(plain, re.findall(r'code-header">(.*?)</h3>', rest.partition('id="blanket-impl')[0], re.DOTALL))
    yield from (text for text in automatic if any(f" {name} for " in text for name in AUTO_TRAITS))


def output(*arguments: str) -> str:
    return subprocess.run([BINARY, *arguments], check=False, capture_output=True, text=True).stdout


def fields(value: object, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from fields(inner, f"{path}.{name}")
    else:
        yield path


def lines() -> Iterator[str]:
    listed = re.findall(r'<li><a href="([^"]+)">', (DOCS / "all.html").read_text(encoding="utf-8"))
    for page in sorted(name for name in listed if name.endswith(".html")):
        yield "## " + page.removesuffix(".html")
        yield from item(DOCS / page) if page not in REEXPORTED else []
    for command in re.findall(r"^  (?!help)([a-z]+) ", output("--help"), re.MULTILINE):
        yield "## gpuslice " + command
        usage = output(command, "-h")
        yield from re.findall(r"^ +((?:-\w, )?--?\w[\w-]*(?: <\S+>)?)(?:  |$)", usage, re.MULTILINE)
        yield from re.findall(r"\[alias(?:es)?: ([^]]+)]", usage)
    yield "## JSON"
    with tempfile.TemporaryDirectory() as folder:
        output("matmul", "missing.npy", "missing.npy", "--report", f"{folder}/report.json")
        yield from fields(json.loads(Path(folder, "report.json").read_text(encoding="utf-8")), "report")
    yield from fields(json.loads(output("devices", "--json"))[0], "devices[]")


if __name__ == "__main__":
    print(*lines(), sep="\n")
