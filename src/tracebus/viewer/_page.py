"""What the served page and the exported one share."""

import re
from pathlib import Path

_STATIC = Path(__file__).with_name("static")
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w-]+\.js)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function|class|const) (\w+))", re.MULTILINE)


def joined_modules() -> str:
    """The modules as one script, each in a scope of its own, after those that it imports.

    An exported file cannot import modules, and one script also loads quicker.
    """
    bundled: dict[str, str] = {}

    def add(name: str) -> None:
        source = read_static(name)
        for _, needed in _IMPORT.findall(source):
            if needed not in bundled:
                add(needed)
        exports = ", ".join(exported for _, exported in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r'const \1 = modules["\2"];', source))
        bundled[name] = f'modules["{name}"] = (() => {{\n{body}return {{ {exports} }};\n}})();\n'

    add("main.js")
    return "const modules = {};\n" + "".join(bundled.values())


def read_static(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def security_policy(*, script: str, style: str, connect: str) -> str:
    """Trusted types with no policy make the browser refuse every way of parsing text as markup."""
    return (
        f"default-src 'none'; script-src {script}; style-src {style}; connect-src {connect}; "
        "img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    )
