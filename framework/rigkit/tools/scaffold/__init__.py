"""Writes a new plugin package that installs, passes its tests and runs without edits."""

import keyword
import os
import re
from pathlib import Path

import rigkit

ROLES = ("sensor", "actuator", "policy", "analyzer")


def new_plugin(name: str, role: str = "sensor", parent: str | os.PathLike[str] = ".") -> Path:
    """Write a plugin package to the directory `name` in `parent`, and return that directory.

    It has one component called `name`, whose `role` is one of ROLES. Raises InputError if `name` is invalid or
    taken, `role` is unknown, or the directory is not empty.
    """
    import jinja2

    role = role.lower()
    if role not in ROLES:
        raise rigkit.InputError(f'There is no role "{role}". {rigkit.lowlevel.format_suggestion(role, ROLES)}')
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_.][A-Za-z0-9]+)*", name) or len(name) > 60:
        raise rigkit.InputError(
            f'"{name}" cannot name a plugin. Start with a letter, and use up to 60 ASCII letters, digits, '
            "and single - _ or . between them."
        )
    components = rigkit.installed().components
    if name in components.claims:
        raise rigkit.InputError(f'The name "{name}" is taken, by {components.get_plugin_name(name)}. Choose another.')
    words = re.split(r"[-_.]", name)
    class_name = "".join(word[0].upper() + word[1:] for word in words)
    # Suffixed, so that a plugin called "time" or "numpy" shadows no module and replaces no distribution.
    package = "_".join([*words, "plugin"]).lower()
    context = {"name": name, "role": role, "package": package, "api": rigkit.API_VERSION}
    context["cls"] = (
        class_name + role.title()
        if keyword.iskeyword(class_name) or class_name in dir(rigkit) or class_name == "Field"
        else class_name
    )
    templates_by_path = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        "scenario.yaml": "scenario.yaml",
        f"{package}/__init__.py": "entry.py",
        f"{package}/component.py": f"{role}.py",
        f"tests/test_{package}.py": "test.py",
    } | ({} if role == "sensor" else {"input.csv": "input.csv"})
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    output_directory = Path(parent, name)
    with rigkit.lowlevel.convert_write_errors(rigkit.lowlevel.create_empty_directory(output_directory)):
        for path, template in templates_by_path.items():
            (output_directory / path).parent.mkdir(exist_ok=True)
            (output_directory / path).write_text(
                environment.get_template(f"{template}.jinja").render(context), encoding="utf-8"
            )
    return output_directory
