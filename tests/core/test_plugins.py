"""Discovery through real entry points."""

import subprocess
import sys
from pathlib import Path

import pytest

import fake_components
import rigkit
from runners import get_compile_errors, run_cli, run_cli_scenario


def install_module(directory, name, source):
    """Install `source` in `directory` as the plugin `name`. Return the environment variables that activate it."""
    environment = fake_components.install_plugin(directory, name, name)
    Path(directory, f"{name}.py").write_text(source)
    return environment


def format_entry_point(*infos):
    """Return the source of a plugin module that registers one component for each tuple in `infos`."""
    items = ", ".join(f"rigkit.ComponentInfo{info}" for info in infos)
    return f"import rigkit\n@rigkit.hookimpl\ndef rigkit_components():\n    return [{items}]\n"


BROKEN_PLUGINS = {
    "bad_import": ("import missing_library", "No module named 'missing_library'"),
    "bad_exit": ("raise SystemExit('no licence')", "no licence"),
    "bad_hook": (format_entry_point().replace("rigkit_components", "rigkit_component"), "rigkit_component"),
    "bad_result": (format_entry_point().replace("[]", "[{'name': 'x'}]"), "must return a list of rigkit.ComponentInfo"),
    "my-plugin": (format_entry_point(), 'cannot have a hyphen. Use "my_plugin"'),
}


@pytest.fixture(scope="module")
def plugin_environment(tmp_path_factory):
    """The environment variables that activate BROKEN_PLUGINS, and one plugin whose entry point loads."""
    directory = tmp_path_factory.mktemp("plugins") / "site"
    for name, (source, _) in BROKEN_PLUGINS.items():
        install_module(directory, name, source)
    source = format_entry_point(
        ("my-clock", "sensor", "", "fake_components:Clock"),
        ("newer_api", "sensor", "", "fake_components:Clock", 2),
        ("missing_library", "sensor", "", "absent:Thing"),
        ("hyphenated_module", "sensor", "", "my-package.x:Y"),
    )
    return install_module(directory, "loadable", source)


@pytest.fixture(scope="module")
def listing(plugin_environment):
    return run_cli("plugins", env=plugin_environment).stdout


@pytest.mark.parametrize("name", BROKEN_PLUGINS)
def test_broken_plugin_is_listed_with_its_cause(listing, name):
    [line] = [line for line in listing.splitlines() if f"{name} ({name} 1.0) failed to load" in line]
    assert BROKEN_PLUGINS[name][1] in line


@pytest.mark.slow
def test_broken_plugins_do_not_affect_the_others(plugin_environment, listing):
    assert "sim.arm" in listing
    assert "compiles" in run_cli("check", "ultrasound-scan", env=plugin_environment).stdout


@pytest.mark.slow
def test_name_that_two_plugins_claim_is_an_error_naming_both():
    environment = install_module("site", "rival", format_entry_point(("sweep", "policy", "", "fake_components:Sum")))
    errors = run_cli("check", "ultrasound-scan", env=environment, code=2).stderr
    assert "control (rigkit " in errors
    assert "rival (rival 1.0)" in errors


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("newer_api", "written for plugin API 2"),
        ("missing_library", "No module named 'absent'"),
        ("hyphenated_module", 'Use "my_package.x"'),
    ],
)
def test_unusable_component_reports_its_cause_when_used(plugin_environment, name, expected):
    assert expected in run_cli("plugins", name, env=plugin_environment, code=2).stderr


@pytest.mark.slow
def test_component_name_may_have_a_hyphen(plugin_environment):
    Path("clock.yaml").write_text("{duration: 0.1, components: {my-clock: {use: my-clock}}}")
    assert run_cli_scenario("clock.yaml", "--no-record", env=plugin_environment)["status"] == "completed"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["--help", "plugins", "scenarios"])
def test_listing_imports_no_heavy_library(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "rigkit", command]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "rich", "cv2", "matplotlib"}


@pytest.mark.parametrize("name", sorted(rigkit.installed().components.claims))
def test_shipped_component_has_the_role_that_it_lists_and_can_be_shown(name):
    from rigkit.cli import text

    components = rigkit.installed().components
    cls = components.load(name)
    assert issubclass(cls, getattr(rigkit, components[name].role.title()))
    description = text.format_component(name)
    assert all(key in description for key in [*cls.Settings.model_fields, *cls.inputs, *cls.outputs])


def test_component_that_breaks_the_contract_does_not_compile():
    class MisspelledInput(fake_components.Sum):
        def act(self, aa):
            return aa

    class MissingStop(rigkit.Actuator):
        def write(self):
            pass

    assert 'act() takes "aa", which is not one of its inputs' in get_compile_errors(
        fake_components.make_chain_scenario(), settings={"sum.use": MisspelledInput}
    )
    assert "MissingStop does not define stop" in get_compile_errors(
        fake_components.make_chain_scenario(), settings={"sink.use": MissingStop}
    )


@pytest.mark.slow
def test_kernel_is_compiled_again_when_an_inline_kernel_in_another_file_changes():
    Path("main.py").write_text(
        "from rigkit.kit.kernels import kernel\nfrom law import get_value\n"
        "@kernel\ndef compute_total():\n    return get_value()\nprint(compute_total())\n"
    )
    for value in (1, 22):
        Path("law.py").write_text(
            f"from rigkit.kit.kernels import inline_kernel\n@inline_kernel\ndef get_value():\n    return {value}\n"
        )
        assert subprocess.check_output([sys.executable, "main.py"], text=True).strip() == str(value)


@pytest.mark.slow
def test_component_that_a_run_does_not_use_is_never_imported():
    environment = install_module("site", "learned", format_entry_point(("heavy", "policy", "", "heavy:Net")))
    Path("site/heavy.py").write_text("open('imported', 'w').close()\nimport torch_that_is_not_there")
    run_cli("plugins", env=environment)
    run_cli("run", "ultrasound-scan", "--profile", "no-images", "--duration", 1, "--out", "run", env=environment)
    run_cli("replay", "run", env=environment)
    assert not Path("imported").exists()
    assert "heavy" in run_cli("schema", env=environment).stderr
    assert Path("imported").exists()


@pytest.mark.parametrize("name", sorted(rigkit.installed().components.claims))
def test_every_shipped_setting_has_a_description(name):
    from rigkit.tools.reference import describe_component

    assert all(description for _, _, description in describe_component(name).tables.get("Settings", []))
