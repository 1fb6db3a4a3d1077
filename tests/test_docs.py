"""The docs name only commands, options and pages that exist, and leave no page out."""

import re
import shlex

import pytest
import typer

from nodeyard.cli.main import COMMANDS, app
from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@pytest.fixture(scope="module")
def root():
    group = typer.main.get_command(app)
    for name in COMMANDS:
        group.resolve_command(group.make_context("nodeyard", [], resilient_parsing=True), [name])
    return group


def command_lines(text):
    shell = "\n".join(code for kind, code in FENCED.findall(text) if kind in ("sh", "console"))
    inline = re.findall(r"`(nodeyard [^`]*)`", FENCED.sub("", text))
    found = re.findall(r"(?:^|[\s(])(nodeyard [^\n|&;>)]*)", shell.replace("\\\n", " "))
    return [*found, *inline]


def fault_in(root, line):
    words, command, known = shlex.split(line, comments=True)[1:], root, {"-h", "--help"}
    while words and (word := words.pop(0)) != "--":
        options = {
            name: each for each in command.params for name in each.opts + each.secondary_opts
        }
        for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", word.partition("=")[0]):
            if flag not in known and flag not in options:
                return f"{command.name} has no option {flag}"
        if word in options and not options[word].is_flag:
            del words[:1]
        elif hasattr(command, "commands") and re.fullmatch(r"[a-z][a-z-]*", word):
            if word not in command.commands:
                return f"{command.name} has no command {word}"
            command = command.commands[word]
    return None


@each_page
def test_its_commands_and_their_options_exist(root, page):
    faults = {line: fault_in(root, line) for line in command_lines(page.read_text())}
    assert not {line: fault for line, fault in faults.items() if fault}


def test_a_wrong_command_or_option_would_be_seen(root):
    text = "`nodeyard lease lst`\n```sh\nX=$(nodeyard -c f lease create \\\n small --tll 1h)\n```"
    assert [fault_in(root, line) for line in command_lines(text)] == [
        "create has no option --tll",
        "lease has no command lst",
    ]


@each_page
def test_its_links_lead_somewhere(page):
    prose = FENCED.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, (path, anchor)


def test_the_readme_leads_to_every_page():
    def linked_from(page):
        paths = re.findall(r"\]\(([^)#]+)", page.read_text()) if page.exists() else []
        return {(page.parent / path).resolve() for path in paths}

    unlinked = []
    for page in PAGES[1:]:
        index = ROOT / "docs" / page.relative_to(ROOT / "docs").parts[0] / "README.md"
        for source, target in ((ROOT / "README.md", index), (index, page)):
            if source != target and target.resolve() not in linked_from(source):
                unlinked.append(f"{source.relative_to(ROOT)} to {target.relative_to(ROOT)}")
    assert not unlinked
