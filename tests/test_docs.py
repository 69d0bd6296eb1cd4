import re
import shlex
from pathlib import Path

from perdure.cli import COMMANDS, app

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def prose_of(page):
    return re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)


def test_readme_opens_with_the_quickstart_that_another_test_runs():
    first_block = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert first_block[1] == (ROOT / "examples/quickstart.py").read_text()


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_between_pages_lead_somewhere():
    links = [
        (page.name, page.parent / file if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page))
    ]
    assert links
    assert [
        (name, target.name, anchor)
        for name, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ] == []


def test_the_readme_maps_every_page_and_the_reference_every_command():
    readme, reference = (ROOT / "README.md").read_text(), (ROOT / "docs/commands.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if page.name not in readme] == []
    names = [name for group in COMMANDS.values() for name, _, _ in group]
    assert [name for name in names if f"`{name}`" not in reference] == []


def test_commands_in_examples_are_ones_that_the_parser_takes():
    blocks = [
        block
        for page in PAGES
        for block in re.findall(r"```(?:sh|console)\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    lines = re.findall(r"^(?:\$ )?perdure (.*)", "".join(blocks).replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 30
    for line in lines:
        app.parse_args(shlex.split(line, comments=True), exit_on_error=False)
