"""Writes api.md from the docstrings, and checks.md and measures.md from their tables: `make api`."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from mce_monai.clinical.checks import CHECKS_BY_TOPIC, OTHER_CODES, Check, Limit
from mce_monai.clinical.measures import MEASURES_BY_TOPIC

PACKAGES = ("", ".transforms", ".networks", ".inferers", ".engines", ".handlers", ".metrics", ".reproduce.baselines")
INTRODUCTION = """# API reference

`make api` writes this page from the docstrings. See also the [Python calls](python.md), the [examples](reuse.md) and
[what a case holds](cases.md).

A transform is shown as `Name(settings)(inputs)`. Its dictionary form `Named` takes `keys`, `new_keys` and
`allow_missing_keys`, then the same settings by name, and then the further keys that are listed."""
CHECKS_INTRODUCTION = """# Checks

A result, a pair or a study's row is `ok` if it passes all of these. That does not prove its contour right. Each check
that it does not pass adds a sentence to `reasons` and its code to `reason_codes`. A result is judged after a person's
edits, and `details["signs"]` holds the quantities. A pair or a study repeats the reasons and codes of its clips.

`make api` writes this page from the table in `mce_monai/clinical/checks.py`. To add a check, record its sign in the
`Findings` of the function that measures it, and add a row to that table."""
MEASURES_INTRODUCTION = """# Measures

A name ends in its unit. The ends of an interval have `_low` and `_high` before that, as in `ef_low_percent`. The
prefixes `biplane_`, `a2c_` or `lad_` say what a measure is taken over, and `_per_m2` divides it by the body's surface.
[Function](segment.md#how-function-is-measured) and [perfusion](perfusion.md#method) describe the methods.

`make api` writes this page from the table in `mce_monai/clinical/measures.py`. To add a measure, put its value into the
`Findings` of the function that measures it, and add a row to that table."""
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n((?:    .*\n?|\n(?=    ))+)", re.MULTILINE)


def signature(function: Any) -> str:
    def shown(parameter: inspect.Parameter) -> str:
        return str(parameter.replace(annotation=parameter.empty))

    return ", ".join(shown(p) for name, p in inspect.signature(function).parameters.items() if name != "self")


def prose(docstring: str) -> str:
    """Markdown, with the arguments and attributes as lists."""

    def section(match: re.Match[str]) -> str:
        title, body = match[1], textwrap.dedent(match[2])
        if title == "Example":
            return f"```pycon\n{body.strip()}\n```\n"
        if title in ("Returns", "Raises"):
            return f"{title}: {body}"
        items = re.sub(r"^(\w[\w, ]*):", r"- `\1`:", body, flags=re.MULTILINE).replace("\n    ", "\n  ")
        return items if title == "Args" else f"{title}:\n\n{items}"

    return _SECTION.sub(section, docstring).strip()


def further_keys(twin: Any) -> str:
    parameters = inspect.signature(twin.__init__).parameters.values()
    return ", ".join(f"`{p.name}={p.default!r}`" for p in parameters if p.name.endswith("_key"))


def sections() -> Iterator[str]:
    yield INTRODUCTION
    for package in PACKAGES:
        module = import_module(f"mce_monai{package}")
        yield f"## mce_monai{package}"
        for name in module.__all__:
            if name.endswith("d") and name[:-1] in module.__all__:
                continue
            item, twin = getattr(module, name), getattr(module, f"{name}d", None)
            own = inspect.isfunction(item) or getattr(item.__init__, "__module__", "").startswith("mce_monai")
            usage = f"{name}({signature(item) if own and name != 'Result' else ''})"
            yield f"### {name}" + f", {name}d" * bool(twin)
            yield f"`{usage}({signature(item.__call__)})`" if twin else f"`{usage}`"
            yield prose(inspect.cleandoc(item.__doc__ or ""))
            if twin and (keys := further_keys(twin)):
                yield f"Further keys: {keys}."


def page() -> str:
    return "\n\n".join(sections()) + "\n"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def limit_of(check: Check) -> str:
    def shown(limit: Limit) -> str:
        return f"`{limit.sign}`" if limit[1:] == (">", 0) else f"`{limit.sign}` {limit.comparison} {limit.value:g}"

    also = "" if check.only_if is None else f", with {shown(check.only_if)}"
    unless = f", unless {' or '.join(f'`{code}`' for code in check.unless)}" if check.unless else ""
    return shown(check.limit) + also + unless


def checks_page() -> str:
    parts = [CHECKS_INTRODUCTION]
    for topic, checks in CHECKS_BY_TOPIC.items():
        rows = [(f"`{own.code}`", own.status, own.quantity, limit_of(own), own.source) for own in checks]
        parts += [f"## {topic}", table(("code", "status", "quantity", "limit", "where the limit comes from"), rows)]
    others = [(f"`{code}`", meaning) for code, meaning in OTHER_CODES.items()]
    return "\n\n".join([*parts, "## Reasons that are no checks", table(("code", "meaning"), others)]) + "\n"


def measures_page() -> str:
    parts = [MEASURES_INTRODUCTION]
    for topic, measures in MEASURES_BY_TOPIC.items():
        rows = [(f"`{m.name}`", m.unit, m.meaning, m.interval.covers if m.interval else "") for m in measures]
        parts += [f"## {topic}", table(("name", "unit", "meaning", "its 95% interval covers"), rows)]
    return "\n\n".join(parts) + "\n"


PAGES = {"api.md": page, "checks.md": checks_page, "measures.md": measures_page}

if __name__ == "__main__":
    for name, make in PAGES.items():
        Path(__file__).with_name(name).write_text(make(), encoding="utf-8")
