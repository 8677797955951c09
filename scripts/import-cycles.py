"""Fails if the files of a crate import each other in a cycle, other than a module and its own children.

A name counts as imported from the file that defines it, so a re-export hides nothing.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

COMMENTS_AND_STRINGS = re.compile(r"""//[^\n]*|r(#+)".*?"\1|'\\?"'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
INLINE_TESTS = re.compile(r"^#\[cfg\(test\)\]\n(?:pub\S* )?mod \w+ \{.*?^\}", re.DOTALL | re.MULTILINE)
USE = re.compile(r"\buse\s+([^;]+);")
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")


def imports(source: str) -> Iterator[tuple[str, Module]]:
    """Yields each name that a `use` brings in, with its path."""
    for tree in USE.findall(source):
        prefixes: list[Module] = [()]
        path: Module = ()
        alias = ""
        for token in re.findall(r"\bas\s+\w+|\w+|[{},*]", tree + ","):
            if token == "{":
                prefixes.append(prefixes[-1] + path)
                path = ()
            elif token in ",}":
                whole = prefixes[-1] + path
                if path:
                    whole = whole[:-1] if whole[-1] == "self" else whole
                    yield alias or whole[-1], whole
                path, alias = (), ""
                if token == "}":
                    prefixes.pop()
            elif token.startswith("as "):
                alias = token.split()[1]
            else:
                path += (token,)


class Crate:
    def __init__(self, root: Path) -> None:
        self.files: dict[Module, Path] = {}
        self.sources: dict[Module, str] = {}
        for file in sorted(root.rglob("*.rs")):
            parts = file.relative_to(root).with_suffix("").parts
            module = parts[:-1] if parts[-1] == "mod" or parts in [("lib",), ("main",)] else parts
            if parts[0] != "bin":
                self.files[module] = file
                self.sources[module] = INLINE_TESTS.sub("", COMMENTS_AND_STRINGS.sub("", file.read_text()))
        self.names = {module: dict(imports(source)) for module, source in self.sources.items()}

    def definer(self, module: Module, path: Module, depth: int = 0) -> Module | None:
        """Returns the file that defines `path`, as `module` writes it, unless that is in another crate."""
        at = module
        for index, name in enumerate(path):
            if name == "crate":
                at = ()
            elif name == "super":
                at = at[:-1]
            elif (*at, name) in self.files:
                at = (*at, name)
            elif name in self.names.get(at, {}) and depth < 8:
                return self.definer(at, self.names[at][name] + path[index + 1 :], depth + 1)
            elif name != "self":
                return at if index else None
        return at

    def dependencies(self, module: Module) -> set[Module]:
        source = self.sources[module]
        paths = [path for _, path in imports(source)]
        paths += [tuple(path.split("::")) for path in INLINE_PATH.findall(USE.sub("", source))]
        definers = (self.definer(module, path) for path in paths)
        return {definer for definer in definers if definer is not None and definer != module}

    def cycles(self) -> set[str]:
        """Looks once without the imports from a module's children, and once without those from its parents."""
        graph = {module: self.dependencies(module) for module in self.files}
        upward = {a: {b for b in others if b[: len(a)] != a} for a, others in graph.items()}
        downward = {a: {b for b in others if a[: len(b)] != b} for a, others in graph.items()}
        return {" -> ".join(str(self.files[it]) for it in cycle) for it in (upward, downward) for cycle in cycles(it)}


def cycles(graph: dict[Module, set[Module]]) -> Iterator[list[Module]]:
    while True:
        try:
            TopologicalSorter({module: sorted(others) for module, others in graph.items()}).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            graph[cycle[0]].remove(cycle[1])
            yield cycle
        else:
            return


def main() -> int:
    found = [cycle for root in sys.argv[1:] for cycle in sorted(Crate(Path(root)).cycles())]
    for cycle in found:
        print(f"import cycle: {cycle}")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
