"""Sphinx's settings. Its source folder is the whole repository, so links are the same there and on the site."""

import inspect
import re
import shutil

import planktune as pt

project, release = "planktune", pt.__version__
root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "examples/*/README.md"]
exclude_patterns = [".*", "build", "dist", "results"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
myst_enable_extensions = ["html_image"]
smartquotes = False
default_role = "code"
highlight_language = "text"

autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_google_docstring = False
napoleon_use_ivar = True  # else a documented field is listed twice
napoleon_use_param = napoleon_use_rtype = False  # types are given in words, which are no links
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = project
html_copy_source = html_show_copyright = False


def navigation(readme: str) -> str:
    """A part for each row of the README's table of pages, and one for the examples."""
    rows = re.findall(r"(?m)^\| (.+?) \| (.*\.md\).*)$", readme.partition("## Manual")[2])
    parts = {topic: re.findall(r"\((\S+)\.md\)", links) for topic, links in rows} | {"Examples": ["examples/*/README"]}
    return "".join(
        "\n".join(["", "```{toctree}", ":hidden:", ":glob:", f":caption: {topic}", *pages, "```", ""])
        for topic, pages in parts.items()
    )


def entry(name: str, value: object) -> str:
    if not inspect.isclass(value):
        return f".. autofunction:: {name}"
    if value is pt.Prior and name != "planktune.Prior":
        return f".. autoclass:: {name}\n   :no-index:"  # it has two names
    if value is pt.Model:
        return f".. autoclass:: {name}()\n   :members: simulate, advance"
    if issubclass(value, Exception):
        return f".. autoexception:: {name}"
    if issubclass(value, pt.Result) and value is not pt.Result:  # users read these, and do not make them
        shared = ", ".join(each for each in vars(pt.Result) if not each.startswith("_"))
        return f".. autoclass:: {name}()\n   :members:\n   :undoc-members:\n   :exclude-members: {shared}"
    return f".. autoclass:: {name}\n   :members:" + "\n   :inherited-members:" * ("emulators." in name)


def api() -> str:
    """Every public name, under the module that users reach it through."""
    public = {name: getattr(pt, name) for name in sorted(pt.__all__, key=str.lower)}
    parts: dict[str, list[str]] = {"Functions": [], "Classes": [], "Results": []}
    for name, value in public.items():
        if inspect.ismodule(value):
            parts[f"pt.{name}"] = [entry(f"planktune::{name}.{each}", getattr(value, each)) for each in value.__all__]
        else:
            part = (
                "Functions" if not inspect.isclass(value) else "Results" if issubclass(value, pt.Result) else "Classes"
            )
            parts[part].append(entry(f"planktune.{name}", value))
    return "".join(
        "\n\n".join(["", f"## {title}", "```{eval-rst}", *entries, "```\n"]) for title, entries in parts.items()
    )


def complete(app, page: str, source: list[str]) -> None:
    if page == root_doc:
        source[0] += navigation(source[0])
    elif page == "docs/api":
        source[0] += api()


def escape_bars(app, kind, name, value, options, lines: list[str]) -> None:
    """In a docstring, |x| is an absolute value and not a substitution."""
    lines[:] = [re.sub(r"(`.*?`)|\|", lambda found: found[1] or r"\|", line) for line in lines]


def add_index(app, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app) -> None:
    app.connect("source-read", complete)
    app.connect("autodoc-process-docstring", escape_bars)
    app.connect("build-finished", add_index)
