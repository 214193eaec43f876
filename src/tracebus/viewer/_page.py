"""What the served page and the exported one share."""

from pathlib import Path

STATIC = Path(__file__).with_name("static")


def security_policy(*, script: str, style: str, connect: str) -> str:
    """Trusted types with no policy make the browser refuse every way of parsing text as markup."""
    return (
        f"default-src 'none'; script-src {script}; style-src {style}; connect-src {connect}; "
        "img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    )
