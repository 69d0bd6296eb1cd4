import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def prose_of(page):
    return re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)


def test_readme_opens_with_the_quickstart_that_another_test_runs():
    first_block = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert first_block[1] == (ROOT / "examples/quickstart.py").read_text()


def test_links_between_pages_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [
        (page.name, page.parent / target)
        for page in pages
        for target in re.findall(r"\]\((?!https?:)([^)#\s]+)[^)\s]*\)", prose_of(page))
    ]
    assert links
    assert [(name, target.name) for name, target in links if not target.exists()] == []
