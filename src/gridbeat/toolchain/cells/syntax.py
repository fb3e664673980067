"""The syntax of a Liberty file: groups of attributes, and Boolean functions."""

import gzip
import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gridbeat.errors import InputError

MAX_BYTES = 1 << 30
GZIP_MAGIC = b"\x1f\x8b"
# Semicolons are left out so often that they count as space.
GAP = r"(?:[\s\\;]++|/\*.*?\*/|//[^\n]*+)*+"
STATEMENT = re.compile(
    rf"""(?: (?P<close>\}}) | (?P<name>[\w.]++) \s*+ (?:
        : [\s\\]*+ (?P<value> "[^"]*+" | (?:[^;\n}}/"]|/(?![*/]))++ )
        | \( (?P<arguments> (?:"[^"]*+"|[^()"]++)*+ ) \) {GAP} (?P<open>\{{)?
    )) {GAP}""",
    re.S | re.X,
)
CUT_OFF = "the library is cut off; copy or download it again"


@dataclass(slots=True)
class Group:
    kind: str
    name: str
    attributes: dict[str, str] = field(default_factory=dict)
    groups: list["Group"] = field(default_factory=list)

    def all(self, *kinds: str) -> list["Group"]:
        return [group for group in self.groups if group.kind in kinds]

    def within(self, kind: str) -> list["Group"]:
        """At any depth."""
        return [*self.all(kind), *(found for group in self.groups for found in group.within(kind))]

    def get(self, name: str, default: str = "") -> str:
        return self.attributes.get(name, default)


def parse_file(path: Path) -> list[Group]:
    """The file's `library` groups."""
    text, root = _read(path), Group("file", "")
    stack, gap = [root], re.match(GAP, text, re.S)
    at = gap.end() if gap else 0
    while found := STATEMENT.match(text, at):
        close, name, value, arguments, opened = found.groups()
        if close:
            if len(stack) == 1:
                break
            stack.pop()
        elif opened:
            stack[-1].groups.append(group := Group(name, arguments.strip(' \t"')))
            stack.append(group)
        elif name == "include_file":
            raise InputError(f"{path}: it includes {arguments}; put that file's text in the place of `include_file`")
        else:
            stack[-1].attributes[name] = (value or arguments).strip(' \t\r"')
        at = found.end()
    if not root.all("library"):
        raise InputError(f"{path}: this is not a Liberty library; give the .lib or .lib.gz file, which is text")
    if len(stack) > 1 and text.find("}", at) < 0:
        cell = next((f" inside cell {group.name}" for group in stack if group.kind == "cell"), "")
        raise InputError(f"{path}: the file ends{cell or ' early'}, so {CUT_OFF}")
    if at < len(text):
        line = text.count("\n", 0, at) + 1
        raise InputError(f"{path}, line {line}: {text[at : at + 40].splitlines()[0]!r} is not Liberty; mend that line")
    return root.all("library")


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file).read(MAX_BYTES + 1)
    except EOFError:
        raise InputError(f"{path}: the compressed data ends early, so {CUT_OFF}") from None
    except (gzip.BadGzipFile, zlib.error):
        raise InputError(f"{path}: the compressed data is damaged; copy or download it again") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: a library may hold {MAX_BYTES >> 30} GiB of text; give its NLDM form, not CCS")
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")


class Function(NamedTuple):
    text: str
    """With every operator and bracket written out."""
    truth: int
    """Bit n is the value when input i has bit i of n."""


def parse_function(text: str, inputs: list[str]) -> Function:
    """Raises `ValueError` unless it is a function of these names. Inversion binds first, then XOR, AND and OR."""
    tokens, rows = ["", *reversed(re.findall(r"\w+|[^\s\\]", text))], range(1 << len(inputs))
    always = (1 << len(rows)) - 1
    names = {name: sum(1 << row for row in rows if row >> index & 1) for index, name in enumerate(inputs)}
    names |= {"0": 0, "1": always}

    def take(*choices: str) -> bool:
        return tokens[-1] in choices and bool(tokens.pop())

    def inverted(inner: Function) -> Function:
        return Function(f"(!{inner.text})", always ^ inner.truth)

    def operand() -> Function:
        if take("!"):
            return inverted(operand())
        if take("("):
            found = either()
            if not take(")"):
                raise ValueError(f"a bracket is left open in {text!r}")
        elif tokens[-1] in names:
            found = Function(tokens[-1], names[tokens.pop()])
        else:
            raise ValueError(f"{text!r} is not a function of {', '.join(inputs)}")
        while take("'"):
            found = inverted(found)
        return found

    def differing() -> Function:
        left = operand()
        while take("^"):
            right = operand()
            left = Function(f"({left.text}^{right.text})", left.truth ^ right.truth)
        return left

    def both() -> Function:
        left = differing()
        while take("*", "&") or tokens[-1] not in ("", ")", "+", "|"):  # a space is AND too
            right = differing()
            left = Function(f"({left.text}*{right.text})", left.truth & right.truth)
        return left

    def either() -> Function:
        left = both()
        while take("+", "|"):
            right = both()
            left = Function(f"({left.text}+{right.text})", left.truth | right.truth)
        return left

    function = either()
    if tokens[-1]:
        raise ValueError(f"a bracket is never opened in {text!r}")
    return function
