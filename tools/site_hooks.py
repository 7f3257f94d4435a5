"""MkDocs hooks for links from docs/ to other files of the repository, such as the shipped plans and reports.

The pages use ordinary relative links, so that they work when read in the repository. MkDocs serves only docs/, so the
linked files are copied into the site. A link to a folder, or to a Markdown file such as the README, becomes plain text.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
SITE_FOLDER = "repository"
LINK_TO_PARENT = re.compile(r"\[([^\]]*)\]\((\.\./[^)#]*)[^)]*\)")


def on_files(files, config):
    """Add the linked files of the repository to the site."""
    for page in files.documentation_pages():
        for link in LINK_TO_PARENT.finditer(page.content_string):
            target = _target_outside_docs(page, link)
            if target and _is_copied(target) and _site_path(target) not in files.src_uris:
                files.append(File.generated(config, _site_path(target), abs_src_path=str(target)))
    return files


def on_page_markdown(markdown, page, **_):
    """Point the page's links at the copies."""

    def rewrite(link):
        target = _target_outside_docs(page.file, link)
        if target is None:
            return link[0]
        if not _is_copied(target):
            return link[1]
        return f"[{link[1]}]({posixpath.relpath(_site_path(target), posixpath.dirname(page.file.src_uri) or '.')})"

    return LINK_TO_PARENT.sub(rewrite, markdown)


def _target_outside_docs(page, link):
    """Return the link's target if it exists outside docs/. A broken link is left for MkDocs to report."""
    target = ((DOCS / page.src_uri).parent / link[2]).resolve()
    return target if target.exists() and not target.is_relative_to(DOCS) else None


def _is_copied(target):
    return target.is_file() and target.suffix != ".md"


def _site_path(target):
    return f"{SITE_FOLDER}/{target.relative_to(ROOT).as_posix()}"
