"""The table in docs/agents.md, which has a row for each CLI's verdicts."""

import re

from tests.agents.all import pinned

PAGE = pinned.ROOT / "docs/agents.md"


def row(name, verdicts):
    def having(result):
        return [check for check, verdict in verdicts.items() if verdict.result == result]

    passed = f"{len(having('passed'))}"
    failing = (
        f"{check}: {verdicts[check].reason}".replace("|", "/") for check in having("failing")
    )
    absent = (f"{check} {verdicts[check].reason}".strip() for check in having("not offered"))
    cells = [pinned.version_of(name), passed, ", ".join(absent), " ".join(failing)]
    return f"| `{name}` |" + "".join(f" {cell} |" if cell else " |" for cell in cells)


def rows(page):
    return {match[1]: match[0] for match in re.finditer(r"(?m)^\| `([\w-]+)` \| \d+\.\d.*", page)}


def not_offered(row):
    return [cell.partition(" ")[0] for cell in row.split("|")[4].strip().split(", ")]


def write(name, verdicts):
    page = PAGE.read_text()
    old = rows(page)
    new = old | {name: row(name, verdicts)}
    ordered = [new[each] for each in (*pinned.FIRST_FOUR, *pinned.OTHERS) if each in new]
    PAGE.write_text(page.replace("\n".join(old.values()), "\n".join(ordered)))
