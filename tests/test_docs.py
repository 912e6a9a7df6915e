import re
import shlex

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def parametrize_pages(language):
    pages = [page for page in PAGES if find_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.stem for page in pages])


@pytest.fixture
def scratch_checkout(tmp_path, monkeypatch):
    (tmp_path / "jaxals").symlink_to(ROOT / "jaxals")
    monkeypatch.chdir(tmp_path)


@parametrize_pages("python")
def test_examples_run_and_print_what_the_page_says(page, scratch_checkout, capsys):
    namespace = {"__name__": __name__}
    for block in find_code_blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)
        output = capsys.readouterr().out
        for expected in re.findall(r"# prints (.*)", block):
            assert expected in output


@parametrize_pages("console")
def test_commands_run(page, scratch_checkout, cli):
    for command in re.findall(
        r"^\$ jaxals (.*)", "".join(find_code_blocks(page, "console")), re.MULTILINE
    ):
        result = cli(*shlex.split(command))
        assert result.code in (0, 1), (command, result.err)


def test_link_targets_exist():
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]+`", "code", page.read_text())
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
            assert (page.parent / target).exists(), (page.name, target)
