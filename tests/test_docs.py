"""The manual's examples run as they are written, its links lead somewhere, and its reference is
up to date. Each page runs from top to bottom in a folder of its own, on made-up files. The
tutorials' commands also run on their real data."""

import doctest
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tarfile
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path

import distributed
import example_files
import pytest
import typer
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

import brisknet
from brisknet.__main__ import app, main
from brisknet.training.forecasts import ensemble

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
README, INDEX = ROOT / "README.md", ROOT / "docs" / "index.md"
PAPERS, REFERENCE = ROOT / "docs" / "papers.md", ROOT / "docs" / "reference" / "python.md"
TUTORIAL_DATA = {"table": "tabular/adult_*.csv", "images": "mnist/*.gz", "sound": "speech/fsdd*.gz"}
COMMANDS = typer.main.get_command(app).commands
SLOW = {"Forecaster", "docs/forecasts.md", "docs/papers.md", "docs/decisions.md"}
SLOW |= {"docs/tutorials/forecasts.md", "docs/tutorials/rare.md"}
NOT_CODE = ("csv", "diff", "json", "pycon", "text")  # pycon is run as doctests

ONLY_PARSED = {
    "sets up, or runs these tests": r"^(pip|make|pytest) ",
    "needs MPI's launcher or Slurm": r"^(mpiexec|srun) |^from mpi4py",
    "needs a server": r"^brisknet (serve|worker)|--server |^api\b|Client\(|client\.network\(",
    "starts or needs a cluster": r"--cluster |^(dask |tls=|export DASK_)",
    "starts MPI and Dask, to time them": r"^brisknet plan (?!.*--latency)",
    "is run by the tests of int8": r"^(arm-none-eabi-|qemu-system-arm |cp .*cortex-m4|sudo apt)",
    "needs a GPU": r"--device cuda",
    "takes a minute or more": r"--model vgg16|^brisknet tune( --net|$)",
}
"""Any other example must run. Of these, brisknet's options and Python's syntax are checked."""


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def case(value, name):
    return pytest.param(value, id=name, marks=[pytest.mark.slow] * (name in SLOW))


@cache
def tokens_of(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text("utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def examples_in(page):
    """(language, code), where the code of a shell is one command."""
    for token in tokens_of(page):
        if token.type == "fence" and token.info == "sh":
            lines = token.content.replace("\\\n", " ").splitlines()
            commands = (re.sub(r"(^|\s+)#.*", "", line) for line in lines)
            yield from (("sh", each) for each in commands if each)
        elif token.type == "fence" and token.info not in NOT_CODE:
            yield token.info, token.content
        elif token.type == "code_inline" and page == PAPERS and "brisknet" in token.content:
            yield "python" if token.content.startswith("brisknet.") else "sh", token.content


def exemptions_of(code):
    return {why for why, pattern in ONLY_PARSED.items() if re.search(pattern, code, re.MULTILINE)}


def parse_command(code):
    if "brisknet" in (words := shlex.split(code)):
        name, *arguments = words[words.index("brisknet") + 1 :]
        COMMANDS[name].make_context(name, arguments)


def run_command(code, monkeypatch):
    words = shlex.split(code)
    assert words[0] == "brisknet", f"it is neither brisknet's nor in ONLY_PARSED: {code}"
    monkeypatch.setattr(sys, "argv", words)
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code == 0, code


def run_c(code):
    Path("main.c").write_text(code)
    if shutil.which("cc"):
        subprocess.run(["cc", "main.c", "-lm", "-o", "main"], check=True)
        subprocess.run(["./main"], check=True)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    example_files.write_all(folder := tmp_path_factory.mktemp("examples"))
    return folder


@pytest.fixture
def own_dask_client(page):
    """A plan with no --cluster then uses threads of this process, which is far cheaper."""
    if page != PAPERS:
        yield
        return
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(n_workers=2, threads_per_worker=1, processes=False, **loopback):
        yield


@pytest.mark.filterwarnings("ignore:Every density loses")  # of made-up data
@pytest.mark.filterwarnings("ignore:recordings.* (took the start of|files that the test has too)")
@pytest.mark.usefixtures("own_dask_client")
@pytest.mark.parametrize("page", [case(it, name_of(it)) for it in PAGES if any(examples_in(it))])
def test_examples(page, files, tmp_path, monkeypatch):
    if page.name == "pytorch.md":
        pytest.importorskip("torch").set_num_threads(1)
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    # Figures are built but not rendered, which takes a second each and has tests of its own.
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **details: Path(path).touch())
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(ensemble, "EPOCHS", {0: 1})  # a forecaster's results have their own tests
    variables = example_files.variables() | ({"brisknet": brisknet} if page == PAPERS else {})
    for language, code in examples_in(page):
        print(code)
        match language, bool(exemptions_of(code)):
            case "sh", True:
                parse_command(code)
            case "sh", False:
                run_command(code, monkeypatch)
            case "python", True:
                compile(code, name_of(page), "exec")
            case "python", False:
                exec(compile(code, name_of(page), "exec"), variables)
            case "c", False:
                run_c(code)
            case _:
                pytest.fail(f"a block must say its language, and {language!r} is not known")


def percentages_in(text):
    found = re.findall(r"(?m)^(\w[\w ]*?)  +([\d.]+)%(?: +\(.*\))?$", text)
    return {name: float(value) for name, value in found}


@pytest.mark.parametrize("name", TUTORIAL_DATA)
def test_tutorials_show_what_real_data_gives(name, shared_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for path in shared_data.glob(TUTORIAL_DATA[name]):
        if path.name.endswith(".tar.gz"):
            with tarfile.open(path) as archive:
                archive.extractall(filter="data")
        else:
            shutil.copy(path, tmp_path)
    page = ROOT / "docs" / "tutorials" / f"{name}.md"
    for language, code in examples_in(page):
        if language == "sh":
            run_command(code, monkeypatch)
    shown = percentages_in(page.read_text("utf-8"))
    assert shown
    assert percentages_in(capsys.readouterr().out) == pytest.approx(shown, abs=1)


def docstring_examples():
    """Yield each public docstring's example from the reference, under its heading."""
    for token, following in pairwise(tokens_of(REFERENCE)):
        if token.type == "heading_open":
            name = following.content.strip("`").partition("(")[0]
        elif following.type == "fence" and following.info == "pycon":
            yield case(following.content, name)


@pytest.mark.parametrize("example", list(docstring_examples()))
def test_docstring_examples(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    test = doctest.DocTestParser().get_doctest(example, {}, "example", None, 0)
    assert not doctest.DocTestRunner(verbose=False).run(test).failed


def test_no_exemption_is_left_over():
    codes = (code for page in PAGES for _, code in examples_in(page))
    assert set().union(*map(exemptions_of, codes)) == ONLY_PARSED.keys()


def test_parsing_finds_a_wrong_option():
    with pytest.raises(Exception, match="--paralel"):
        parse_command("mpiexec -n 4 brisknet train data.csv --paralel ring")


def links_in(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in tokens_of(page))
    for target in filter(None, targets):
        if not re.match("https?:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    """As GitHub makes them."""
    seen = Counter()
    for token, title in pairwise(tokens_of(page)):
        if token.type == "heading_open":
            slug = re.sub(r"[^\w -]", "", title.content.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links_in(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    assert INDEX in {path for path, _ in links_in(README)}
    assert {path for path, _ in links_in(INDEX)} >= set(PAGES) - {README, INDEX}


def test_the_reference_is_up_to_date():
    generator = runpy.run_path(str(ROOT / "docs" / "reference" / "generate.py"))
    for path, text in generator["pages"]().items():
        assert path.read_text("utf-8") == text, f"{path.name} is stale: run make docs"
