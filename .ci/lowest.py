"""Print pip constraints that hold each dependency at its lower bound in pyproject.toml."""

import re
import tomllib
from pathlib import Path

BOUNDED = re.compile(r"(?P<name>[\w.-]+)(\[.*\])?>=(?P<version>[\d.]+)")
NOT_FOR_USERS = {"all", "dev", "docs"}


def pins(project: dict) -> list[str]:
    """One ``name==version`` for each package that a user may install with ours."""
    requirements = list(project["dependencies"])
    for extra, packages in project["optional-dependencies"].items():
        if extra not in NOT_FOR_USERS:
            requirements += packages
    found = set()
    for requirement in requirements:
        bound = BOUNDED.match(requirement)
        if bound is None:
            raise SystemExit(f"Give {requirement!r} a lower bound in pyproject.toml.")
        found.add(f"{bound['name']}=={bound['version']}")
    return sorted(found)


if __name__ == "__main__":
    document = Path(__file__).parents[1] / "pyproject.toml"
    project = tomllib.loads(document.read_text(encoding="utf-8"))["project"]
    print("\n".join(pins(project)))
