"""The manual's `console` blocks: their commands run, and print the lines that are shown, in that order.

Figures move as the compiler improves, so only the words must match. With GRIDBEAT_REWRITE_MANUAL=1, the test writes
today's figures into the pages.
"""

import os
import re
import shlex
from pathlib import Path

import pytest
from support.commands import printed

from gridbeat.render.explain import CAUSES

BLOCK = re.compile(r"(?<=```console\n).*?(?=```)", re.DOTALL)
PAGES = [page for page in sorted(Path(__file__).parents[1].glob("docs/*.md")) if BLOCK.search(page.read_text())]


def words(line):
    line = re.sub(f"% +({'|'.join(cause.label for cause in CAUSES.values())})$", "%", line.rstrip())
    return re.sub(r"\d[\d,.]*[kM]?|─+", "0", line).split()


def with_real_output(block):
    output, lines = iter(()), []
    for line in re.split(r"(?<!\\)\n", block[0])[:-1]:
        if line.startswith("$ "):
            program, *arguments = shlex.split(line[2:].replace("\\\n", ""))
            assert program == "gridbeat"
            output = iter(printed(*arguments).splitlines())
        elif line != "...":
            real = next((each.rstrip() for each in output if words(each) == words(line)), None)
            assert real is not None, f"no such line is printed: {line}"
            line = real
        lines.append(line)
    return "".join(f"{line}\n" for line in lines)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed("demo", "--copy", ".")
    text = BLOCK.sub(with_real_output, page.read_text())
    if os.environ.get("GRIDBEAT_REWRITE_MANUAL"):
        page.write_text(text)
