"""Adapt the manual, whose Markdown is written for a code host, to the site that MkDocs builds."""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File

DOCS = Path(__file__).resolve().parent
AT_THE_ROOT = {name: DOCS.parent / name for name in ("CHANGELOG.md", "CONTRIBUTING.md")}


def on_files(files, config):
    """Add the pages that by custom lie at the root of a repository."""
    for name, path in AT_THE_ROOT.items():
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, page, **_):
    """Point links at those pages, and make plain text of links to files that the site lacks."""
    folder_on_disk = Path(page.file.abs_src_path).parent
    folder_on_site = (DOCS / page.file.src_uri).parent

    def relink(link):
        text, path, anchor = link.groups(default="")
        target = (folder_on_disk / path).resolve()
        if target in AT_THE_ROOT.values():
            target = DOCS / target.name
        if not target.is_relative_to(DOCS) or target.suffix == ".py":
            return text
        return f"[{text}]({Path(os.path.relpath(target, folder_on_site)).as_posix()}{anchor})"

    markdown = re.sub(r"\[([^][]*)\]\(([\w./-]+)(#[\w-]+)?\)", relink, markdown)
    # In a table, a code host needs a bar within code escaped, and MkDocs would show the backslash.
    return re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)
