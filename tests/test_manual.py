"""The manual's examples print what it shows, and its links and pictures lead somewhere."""

import lzma
import os
import re
import shutil

import pytest

import cloudrudder as cr
from cloudrudder.envs.table import BUILT_IN
from cloudrudder.testbed.recording import RECORDING
from tests.pages import PAGES, ROOT, Reader, all_blocks, matches, refresh

WITH_EXAMPLES = [
    page
    for page in PAGES
    if any(
        one.language in ("console", "pycon", "python", "toml") or "cloudrudder " in one.text
        for one in all_blocks(page)
    )
]


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    (folder / "demo.json").write_bytes(lzma.decompress(RECORDING.read_bytes()))
    cr.fit(cr.read_traces(folder / "demo.json")).save(folder / "demo.model")
    return folder


@pytest.fixture
def mismatches_of(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def follow(page):
        reader = Reader(capsys)
        for block in all_blocks(page):
            reader.follow(block)
        return reader.mismatches

    return follow


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda path: path.name)
def test_a_pages_examples_run_and_print_what_it_shows(
    page, mismatches_of, demo_folder, tmp_path, request, require_testbed
):
    code = "".join(block.text for block in all_blocks(page))
    if re.search(r"import torch|stable_baselines3|cloudrudder train", code):
        request.getfixturevalue("require_learning")
    if "multi_agent" in code:
        request.getfixturevalue("require")("pettingzoo")
    if "to_julia" in code:
        request.getfixturevalue("installed")("PythonCall", "ForwardDiff", "OrdinaryDiffEq")
    if re.search(r"cr\.Testbed\(|cloudrudder testbed", code):
        require_testbed()
    shutil.copytree(demo_folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    mismatches = mismatches_of(page)
    if mismatches and os.environ.get("REFRESH_MANUAL"):
        refresh(page, mismatches)
    elif mismatches:
        advice = "If that is right, run this test again with REFRESH_MANUAL=1."
        pytest.fail("\n".join([*map(str, mismatches), advice]), pytrace=False)


@pytest.mark.parametrize(
    ("shown", "printed", "is_same"),
    [
        ("p95  570 ms\n────", "p95 581 ms\n─────\n", True),
        ("p95 570 ms", "p95 590 ms", False),
        ("p95 570 ms", "p96 570 ms", False),
        ("p95 570 ms", "p95 570 s", False),
        ("cost 6.51.", "cost 6.60.", True),
        ("cost 6.51", "cost -6.51", False),
        ("0.002", "0.003", True),
        ("0.002", "0.004", False),
        ("1.0e-05", "2.0e-05", False),
        ("saves 14.3%", "saves 15.2%", True),
        ("saves 14.3%", "saves 15.4%", False),
        ("weight 32", "weight 33", True),
        ("5,479 requests", "5,480 requests", False),
        ("10.0.0.1:80", "10.0.0.2:80", False),
        ("first\n...\nlast 2.0", "first\n1 more\nlast 2.0", True),
        ("first\n...\nlast 2.0", "first\n1 more\nlast 3.0", False),
        ("done", "done\nwarning: a surprise", False),
        ("", "anything", False),
    ],
)
def test_words_are_compared_exactly_and_figures_within_the_tolerance(shown, printed, is_same):
    assert matches(shown, printed) == is_same


def test_wrong_output_is_found_and_refreshed(mismatches_of, tmp_path):
    text = "```pycon\n>>> x = 2\n\n>>> x + 1\n{}\n>>> x\n2\n```\n\n```console\n$ echo a\n{}```\n"
    page = tmp_path / "page.md"
    page.write_text(text.format("4\n5\n", ""))
    refresh(page, mismatches_of(page))
    assert page.read_text() == text.format("3\n", "a\n")
    assert mismatches_of(page) == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda path: path.name)
def test_every_link_has_its_file_and_its_heading(page):
    """As the repository shows the pages. `mkdocs build --strict` checks the site's links."""
    prose = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
    for target in re.findall(r"\]\((?!http)([^)\s]+)\)", prose):
        file, _, anchor = target.partition("#")
        path = page.parent / file if file else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ], target


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", PAGES[0].read_text("utf-8")))
    assert linked == {page.name for page in PAGES[1:]}


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"(?m)^::: cloudrudder\.(\w+)", (ROOT / "docs/api.md").read_text("utf-8"))
    assert set(cr.__all__) - {"__version__"} <= set(listed)


def test_the_gallery_has_every_environment():
    page = (ROOT / "docs/gallery.md").read_text("utf-8")
    assert set(re.findall(r"pictures/(\w+)\.png", page)) == set(BUILT_IN)
