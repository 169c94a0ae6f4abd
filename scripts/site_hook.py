"""A MkDocs hook that makes a site of pages which were written to be read in the repository.

The README becomes the home page, and CHANGELOG.md and CONTRIBUTING.md pages. Each config or program that a page links
to gets a page that shows it. A link to a file that does not exist is left for MkDocs to report.
"""

import posixpath
import re
import runpy
from collections.abc import Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parent.parent
OUTSIDE_DOCS = {"index.md": "README.md", "CHANGELOG.md": "CHANGELOG.md", "CONTRIBUTING.md": "CONTRIBUTING.md"}
"""The pages that are not under docs/: each one's path in the site, and its path in the repository."""
LANGUAGES = {".py": "python", ".yaml": "yaml", ".json": "json", ".toml": "toml", ".sh": "sh"}

_FENCED_CODE = re.compile(r"(^ *```.*?^ *```$)", re.DOTALL | re.MULTILINE)
_RELATIVE_LINK = re.compile(r"(?<=\]\()[^):#\s]+(?=[#)])")


def _in_repository(page: str, link: str) -> str:
    """Resolves a page's link to a path in the repository."""
    folder = posixpath.dirname(OUTSIDE_DOCS.get(page, f"docs/{page}"))
    return posixpath.normpath(posixpath.join(folder, link))


def _in_site(path: str) -> str:
    """Gives the path in the site of a file in the repository."""
    for page, source in OUTSIDE_DOCS.items():
        if path == source:
            return page
    if Path(path).suffix in LANGUAGES:
        return f"files/{path}.md"
    return posixpath.relpath(path, "docs")


def _linked_code(files: Files) -> Iterator[str]:
    for file in files.documentation_pages():
        for link in _RELATIVE_LINK.findall(file.content_string):
            path = _in_repository(file.src_uri, link)
            if Path(path).suffix in LANGUAGES and (ROOT / path).is_file():
                yield path


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds the pages that are not under docs/."""
    for page, source in OUTSIDE_DOCS.items():
        files.append(File.generated(config, page, abs_src_path=str(ROOT / source)))
    reference = files.get_file_from_path("api.md")
    reference.content_string = runpy.run_path(str(ROOT / "scripts/api_page.py"))["site_page"]()
    for path in sorted(set(_linked_code(files))):
        code = (ROOT / path).read_text(encoding="utf-8")
        content = f"# {path}\n\n```{LANGUAGES[Path(path).suffix]}\n{code}```\n"
        files.append(File.generated(config, _in_site(path), content=content))
    return files


def _adapt(prose: str, page: str) -> str:
    def site_link(link: re.Match[str]) -> str:
        return posixpath.relpath(_in_site(_in_repository(page, link[0])), posixpath.dirname(page) or ".")

    prose = _RELATIVE_LINK.sub(site_link, prose)
    # Git hosts indent a numbered item's content by three spaces, and MkDocs by four.
    prose = re.sub(r"^ {3}(?=\S)", " " * 4, prose, flags=re.MULTILINE)
    # After an item of several paragraphs, MkDocs also needs a blank line before the next.
    prose = re.sub(r"^( {4}\S.*\n)(?=\d+\. )", r"\1\n", prose, flags=re.MULTILINE)
    # In a table, git hosts need a backslash before a pipe that is in code, and MkDocs would show that backslash.
    return re.sub(r"`[^`\n]*`", lambda code: code[0].replace(r"\|", "|"), prose)


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Points a page's links into the site, and converts its Markdown to MkDocs' dialect, outside code blocks."""
    parts = _FENCED_CODE.split(markdown)
    parts[::2] = [_adapt(prose, page.file.src_uri) for prose in parts[::2]]
    return "".join(parts)
