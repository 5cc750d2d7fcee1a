"""Writes api.md from the public classes' signatures and docstrings: `make api`."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

PACKAGES = ("transforms", "networks", "inferers", "engines", "handlers", "metrics", "baselines")
INTRODUCTION = """# API reference

`make api` writes this page from the docstrings. [Examples](reuse.md).

A dictionary form such as `FitShaped(keys, new_keys=None, allow_missing_keys=False, **options)` takes its array form's
arguments as options. It reads each further argument NAME of the call from the entry NAME, or from `NAME_key`."""


def signature(function: Any) -> str:
    def shown(parameter: inspect.Parameter) -> str:
        return str(parameter.replace(annotation=parameter.empty))

    return ", ".join(shown(p) for name, p in inspect.signature(function).parameters.items() if name != "self")


def prose(docstring: str) -> str:
    """Markdown, with the arguments as a list."""
    text, _, arguments = docstring.partition("\nArgs:\n")
    items = re.sub(r"^    (\w[\w, ]*):", r"- `\1`:", arguments, flags=re.MULTILINE).replace("\n        ", "\n  ")
    return f"{text}\n{items}".strip()


def sections() -> Iterator[str]:
    yield INTRODUCTION
    for package in PACKAGES:
        module = import_module(f"mce_monai.{package}")
        yield f"## mce_monai.{package}"
        for name in module.__all__:
            if hasattr(item := getattr(module, name), "array_form"):
                continue
            own = inspect.isfunction(item) or getattr(item.__init__, "__module__", "").startswith("mce_monai")
            usage = f"{name}({signature(item) if own else ''})"
            if twin := getattr(module, f"{name}d", None):
                usage += f"({signature(twin.array_form.__call__)})"
            yield f"### {name}" + f", {name}d" * bool(twin)
            yield f"`{usage}`\n\n{prose(inspect.cleandoc(item.__doc__ or ''))}".strip()


def page() -> str:
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
