"""Runs the commands and the code in the README and docs/, and checks the output that they show.

Each page runs from top to bottom in a scratch folder with links to nets/, examples/ and docs/.

    console   Lines after "$ " run in bash. The lines below one are its output, with standard error.
    python    Runs after the page's earlier blocks, or through doctest if it has ">>> ".
    cpp       A program if it has `int main`; else statements that follow the page's earlier ones.
    text      Directly after python or cpp, it is that block's output.

In an output, "..." stands for any text. Other languages, such as sh, are not run. A comment on the
line before a block may say `<!-- not run: REASON -->`, or `<!-- file: NAME -->` to save the block.
Pages that import transom need the Python that `scripts/python-env torch` prints.
"""

import doctest
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:^<!-- ([^\n]*) -->\n)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PACKAGES = ["fmt", "libhwy", "libpng", "libjpeg", "libexif", "zlib", "libarchive"]
PACKAGES += ["libtiff-4", "libgif", "libwebpdemux", "libwebp"]
# Printed after each block of a page's program.
SEPARATOR = "-- end of block --"


@dataclass
class Block:
    place: str
    remark: str
    language: str
    text: str
    output: str | None = None


def blocks_of(page):
    text = page.read_text()
    blocks, end = [], 0
    for match in BLOCK.finditer(text):
        follows_code = blocks and blocks[-1].language in ("python", "cpp")
        if match[2] == "text" and follows_code and not text[end : match.start()].strip():
            blocks[-1].output = match[3]
        line = text.count("\n", 0, match.start(3))
        blocks.append(Block(f"{page.name}:{line}", match[1] or "", match[2], match[3]))
        end = match.end()
    return [block for block in blocks if not block.remark.startswith("not run")]


def check_output(place, shown, printed):
    def tidy(text):
        return "".join(line.rstrip() + "\n" for line in text.rstrip().splitlines())

    matches = doctest.OutputChecker().check_output(tidy(shown), tidy(printed), doctest.ELLIPSIS)
    assert matches, f"{place} shows\n{shown}\nbut the output is\n{printed}"


class Reader:
    """Does what a page says, in a folder of its own."""

    def __init__(self, folder, build):
        self.folder, self.build = folder, build
        for name in ("nets", "examples", "docs"):
            (folder / name).symlink_to(ROOT / name)

    def run(self, command, place=None):
        """Its output. With a `place` to blame, the command must succeed."""
        folders = self.build, Path(sys.executable).parent, os.environ["PATH"]
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | {"PATH": os.pathsep.join(map(str, folders))},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert place is None or done.returncode == 0, f"{place}\n{done.stdout}"
        return done.stdout

    def console(self, block):
        commands = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE)
        assert commands, f"{block.place} has no command"
        for command, shown in commands:
            may_fail = shown.startswith("transom: ")
            printed = self.run(["bash", "-c", command], None if may_fail else block.place)
            check_output(f"{block.place}: {command}\n", shown, printed)

    def check_program(self, blocks, command):
        outputs = self.run(command, blocks[0].place).split(SEPARATOR + "\n")
        for block, printed in zip(blocks, outputs, strict=False):
            if block.output is not None:
                check_output(block.place, block.output, printed)

    def python(self, blocks):
        lines = ["import doctest as _doctest"]
        for block in blocks:
            if ">>> " in block.text:
                lines += [
                    f"_text = {block.text!r}",
                    "_test = _doctest.DocTestParser().get_doctest(_text, {}, '', '', 0)",
                    "_test.globs = globals()",
                    "_runner = _doctest.DocTestRunner(optionflags=_doctest.ELLIPSIS)",
                    "assert not _runner.run(_test, clear_globs=False).failed",
                ]
            else:
                lines.append(f"exec(compile({block.text!r}, {block.place!r}, 'exec'))")
            lines.append(f"print({SEPARATOR!r}, flush=True)")
        self.check_program(blocks, [sys.executable, "-c", "\n".join(lines)])

    def cpp(self, blocks):
        source = blocks[0].text
        if "int main" not in source:
            body = "".join(
                f'{{\n{b.text}std::cout << "{SEPARATOR}" << std::endl;\n' for b in blocks
            )
            includes = "".join(re.findall(r"^#include.*\n", body, re.MULTILINE))
            body = re.sub(r"^#include.*\n", "", body, flags=re.MULTILINE) + "}" * len(blocks)
            source = f"#include <iostream>\n#include <transom/transom.hpp>\n{includes}"
            source += f"int main() {{\n{body}\n}}\n"
        (self.folder / "page.cpp").write_text(source)
        compiler = [os.environ.get("CXX", "c++"), "-std=c++20", f"-I{ROOT / 'include'}"]
        libraries = [self.build / "libtransom.a", self.build / "libtransom_ops.a"]
        libraries += shlex.split(self.run(["pkg-config", "--libs", *PACKAGES], "pkg-config"))
        self.run([*compiler, "page.cpp", "-o", "page", *libraries], blocks[0].place)
        self.check_program(blocks, ["./page"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_shows_what_happens(page, build, tmp_path):
    reader = Reader(tmp_path, build)
    blocks = blocks_of(page)
    for block in blocks:
        if block.remark.startswith("file: "):
            (tmp_path / block.remark.removeprefix("file: ")).write_text(block.text)
        elif block.language == "console":
            reader.console(block)
    code = [block for block in blocks if not block.remark.startswith("file: ")]
    if python := [block for block in code if block.language == "python"]:
        reader.python(python)
    cpp = [block for block in code if block.language == "cpp"]
    programs = [[block] for block in cpp if "int main" in block.text]
    for program in [*programs, [block for block in cpp if "int main" not in block.text]]:
        if program:
            reader.cpp(program)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text()))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
