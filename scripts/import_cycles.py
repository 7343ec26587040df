"""Fails if files under src/ import each other in a cycle. An import counts against the file that defines the item."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ItemPath = tuple[str, ...]
USE = re.compile(r"^\s*(pub(?:\([^)]*\))? )?use ([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"(?<![\w:$])((?:\w+::)+\w+)")


def expand(tree: str) -> Iterator[ItemPath]:
    """Each path in a `use`."""
    prefixes: list[ItemPath] = [()]
    for path, mark in re.findall(r"\s*([\w:*]*)(?: as \w+)?\s*([{},])", tree + ","):
        whole = prefixes[-1] + tuple(part for part in path.split("::") if part not in ("", "self"))
        if mark == "{":
            prefixes.append(whole)
        elif path:
            yield whole
        if mark == "}":
            prefixes.pop()


class Crate:
    def __init__(self, root: Path) -> None:
        files = [file for file in root.rglob("*.rs") if not {"bin", "tests", "tests.rs"} & set(file.relative_to(root).parts)]
        self.files = {tuple(p for p in f.relative_to(root).with_suffix("").parts if p not in ("mod", "lib", "main")): f for f in files}
        texts = {module: file.read_text(encoding="utf-8").split("\nmod tests {")[0] for module, file in self.files.items()}
        self.code = {module: re.sub(r"//.*|(?<=pub)\(in [\w:]+\)", "", text) for module, text in texts.items()}
        self.uses = {
            module: {path[-1]: path for _, tree in USE.findall(code) for path in expand(tree)} for module, code in self.code.items()
        }

    def home(self, module: ItemPath, path: ItemPath) -> ItemPath | None:
        """The module that defines what `path` names in `module`, or None if that is in another crate."""
        for at, name in enumerate(path):
            if name in ("crate", "super"):
                module = () if name == "crate" else module[:-1]
            elif (*module, name) in self.files:
                module = (*module, name)
            elif self.uses[module].get(name, (name,))[0] != name:
                return self.home(module, self.uses[module][name] + path[at + 1 :])
            else:
                return module if at else None
        return module

    def imports(self, module: ItemPath) -> set[str]:
        """A name that a file only passes on to others is no import of that file."""
        body = USE.sub("", self.code[module])
        words, paths = set(re.findall(r"\w+", body)), []
        for public, tree in USE.findall(self.code[module]):
            paths += [path for path in expand(tree) if not public or path[-1] in words]
        paths += [tuple(path.split("::")) for path in INLINE_PATH.findall(body)]
        homes = (self.home(module, path) for path in paths)
        return {str(self.files[home]) for home in homes if home is not None and home != module}


def main() -> None:
    for crate in map(Crate, [Path("src"), Path("src/bin/gpuslice")]):
        try:
            TopologicalSorter({str(file): crate.imports(module) for module, file in crate.files.items()}).prepare()
        except CycleError as error:
            sys.exit("these files import each other: " + " -> ".join(reversed(error.args[1])))


if __name__ == "__main__":
    main()
