"""Runs the manual. On each page, in order: a block whose first line is `# NAME.EXT` is saved as that file, other
Python blocks are executed, and `$` lines are run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rigkit
from emulation_support import start_emulators
from paths import ROOT
from rigkit.testing import Conformance

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the commands are for a POSIX shell")
@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page)], ids=lambda page: page.name)
@pytest.mark.extended
def test_examples_run(page):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = ""
    for language, text in find_code_blocks(page):
        commands = []
        if file_header := re.match(r"# (\S+\.\w+)\n", text):
            Path(file_header[1]).write_text(text, encoding="utf-8")
        elif language == "python":
            script += text
        elif language == "console":
            commands = re.findall(r"^\$ (.*)", text, re.M)
        for command in commands:
            result = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
            expected = re.search(r"# exit code (\d)", command)
            expected_code = int(expected[1]) if expected else 0
            assert result.returncode == expected_code, command + result.stdout + result.stderr
    if script:
        subprocess.run([sys.executable, "-c", script], check=True)


def test_component_reference_is_current():
    from rigkit.tools.reference import format_markdown

    claims = rigkit.installed().components.claims
    shipped_names = sorted(name for name, [(plugin, _), *_] in claims.items() if "(rigkit " in plugin)
    assert (ROOT / "docs/components.md").read_text(encoding="utf-8").strip() == format_markdown(shipped_names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_have_an_existing_target(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def meter_settings(tmp_path_factory):
    (source,) = [text for _, text in find_code_blocks(ROOT / "docs/plugins.md") if text.startswith("# meter.py")]
    file = tmp_path_factory.mktemp("guide") / "meter.py"
    file.write_text(source)
    rigkit.add_plugin(file)
    with start_emulators("meter") as meter:
        yield meter.settings


@pytest.mark.slow
class TestMeterFromTheGuide(Conformance):
    """The guide's real sensor, against the guide's emulator."""

    use = "meter"
    seconds = 0.3

    @pytest.fixture(autouse=True)
    def _use_emulator(self, meter_settings):
        self.settings = meter_settings
