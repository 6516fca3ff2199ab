"""MkDocs hooks that copy the repository's files that a page links to into the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
LINK = re.compile(r"\]\((\.\./[^)#]*)")


def find_site_path(page_file: File, target: str) -> tuple[Path, str] | None:
    """Return the file that a link names and its path in the site, or None for a file inside docs/."""
    path = (Path(page_file.abs_src_path).parent / target).resolve()
    # With the suffix .txt, a browser shows a file in place of downloading it.
    name = f"source/{path.relative_to(ROOT).as_posix()}.txt".replace("/.", "/")
    return None if path.is_relative_to(ROOT / "docs") else (path, name)


def on_files(files, config):
    pages = files.documentation_pages()
    found = {find_site_path(page, target) for page in pages for target in LINK.findall(page.content_string)}
    for path, name in found - {None}:
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, page, **_):
    def replace_link(match):
        found = find_site_path(page.file, match[1])
        return f"]({'../' * page.file.src_uri.count('/')}{found[1]}" if found else match[0]

    return LINK.sub(replace_link, markdown)
