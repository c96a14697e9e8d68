import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def test_the_reference_pages_are_current():
    for name, page in runpy.run_path(ROOT / "docs" / "generate.py")["PAGES"].items():
        assert (ROOT / "docs" / name).read_text() == page(), "Run python docs/generate.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """One folder for all the pages, as a reader has, so that their prefixes must not clash."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("data", "configs"):
        (folder / name).symlink_to(ROOT / name)
    return folder


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(page, checkout):
    """Each shell block in order, and then the Python blocks as one script."""
    blocks = EXAMPLE.findall(page.read_text())
    commands = [["bash", "-euo", "pipefail", "-c", text] for language, text in blocks if language == "sh"]
    if script := "".join(text for language, text in blocks if language == "python"):
        commands.append([sys.executable, "-c", script])
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in commands:
        done = subprocess.run(
            command, cwd=checkout, env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"
