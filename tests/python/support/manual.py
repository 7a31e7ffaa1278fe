"""Reads the manual: its pages, their code blocks, and the commands in those."""

import re
import shlex
from typing import NamedTuple

from helpers import ROOT

PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/*.md", "examples/*.md")
    for path in sorted(ROOT.glob(pattern))
]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    heading: str
    language: str
    code: str


def prose(page):
    return FENCED.sub("", (ROOT / page).read_text())


def headings(text):
    return re.findall(r"^#+ (.*)", FENCED.sub("", text), re.MULTILINE)


def blocks(page):
    text = (ROOT / page).read_text()
    return [Block(headings(text[: found.start()])[-1], *found.groups()) for found in FENCED.finditer(text)]


def commands(block):
    """Without their comments, or prompts such as `board$`. In a transcript, only the lines with a prompt count."""
    prompt = {"sh": r"(?:\w*\$ +)?", "text": r"\$ "}.get(block.language)
    lines = re.findall(rf"^{prompt}(.+)", re.sub(r"\\\n +", "", block.code), re.MULTILINE) if prompt else []
    return [command for line in lines if (command := re.sub(r"(^| +)# .*", "", line))]


def tenon_calls(command):
    """The arguments of each call of the command in a line. A server's are those of `tenon serve`."""
    for part in command.split(" && "):
        program, *words = shlex.split(re.sub(r'^CC="[^"]*" +', "", part))
        if program in ("tenon", "build/tenon", "tenon-server"):
            yield ["serve"] * (program == "tenon-server") + words


def help_examples(tenon):
    """From each command's name to the example that ends its help."""
    names = re.findall(r"^  (\w+)  ", tenon.call("--help").stdout, re.MULTILINE)
    return {name: tenon.call(name, "--help").stdout.rpartition("\nexample:\n")[2].strip() for name in names}
