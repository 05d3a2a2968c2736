"""Every link, anchor and path that the repository's pages give leads somewhere. Links to other sites are not tried."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
LISTED = subprocess.check_output(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True)
FILES = [ROOT / name for name in LISTED.split("\0") if (ROOT / name).is_file()]
PAGES = [file for file in FILES if file.suffix == ".md"]
MANUAL = [page for page in PAGES if page.parent == ROOT / "docs"]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def links(page):
    without_code = re.sub(r"`[^`\n]*`", "", prose(page))
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", without_code) if "://" not in target]


def anchors(page):
    """Gives the anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(source, link):
    path, _, anchor = link.partition("#")
    target = source.parent / path if path else source
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_in_a_page_leads_to_a_file_and_a_heading():
    found = [(page, link) for page in PAGES for link in links(page)]

    broken = [f"{page.relative_to(ROOT)}: {link}" for page, link in found if not leads_somewhere(page, link)]

    assert found
    assert broken == []


def test_every_page_that_code_or_a_message_names_exists():
    found = []
    for file in FILES:
        # Rust's unit tests make up the names of pages, for the files of their workspaces.
        text = file.read_text(errors="replace").partition("#[cfg(test)]\nmod tests {")[0]
        found += [(file, link) for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", text)]

    broken = [
        f"{file.relative_to(ROOT)}: {link}" for file, link in found if not leads_somewhere(ROOT / "README.md", link)
    ]

    assert found
    assert broken == []


def test_every_source_path_that_the_manual_names_exists():
    """A page may leave out the start of a path, as in `run/worker.rs`."""
    tree = {str(path) for file in FILES for path in (file, *file.parents)}
    source_path = re.compile(r"`((?:\.ci|charts|crates|e2e|examples|hack|images|sdk|src)/[\w./-]*|[\w/]+\.rs)[` ]")
    found = [(page, path) for page in [ROOT / "README.md", *MANUAL] for path in source_path.findall(prose(page))]

    def exists(path):
        return any(known.endswith("/" + os.path.normpath(path)) for known in tree)

    assert found
    assert [f"{page.name}: {path}" for page, path in found if not exists(path)] == []


def test_the_readme_leads_to_every_page_of_the_manual():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}

    assert set(MANUAL) - linked == set()
