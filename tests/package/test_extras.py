import re
import subprocess
import sys
from pathlib import Path

import pytest

import anytick

OPTIONAL = {
    *("trio", "astral", "redis", "sqlalchemy", "psycopg", "pymysql", "pydantic", "yaml"),
    *("pydantic_settings", "click", "rich", "starlette", "opentelemetry", "msgspec"),
}


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


def test_the_core_loads_no_extra():
    loaded = python("import sys, anytick, anytick.locks, anytick.testing; print(*sys.modules)")
    assert "anytick" in loaded.stdout.split()
    assert OPTIONAL & {*loaded.stdout.split()} == set()


@pytest.mark.parametrize(
    ("missing", "code", "extra"),
    [
        ("astral", "anytick.SolarSchedule('noon', 0, 0)", "solar"),
        ("redis", "anytick.locks.as_provider('redis://127.0.0.1')", "redis"),
        ("sqlalchemy", "anytick.locks.as_provider('sqlite:///locks.db')", "sqlite"),
        ("sqlalchemy", "anytick.locks.as_provider('postgres://127.0.0.1/app')", "postgres"),
        ("psycopg", "anytick.locks.PostgresAdvisoryLock('postgresql://127.0.0.1/a')", "postgres"),
        ("pymysql", "anytick.locks.as_provider('mariadb://127.0.0.1/app')", "mysql"),
        ("msgspec", "anytick.open_store('memory')", "store"),
        ("pydantic_settings", "import anytick.settings", "settings"),
        ("starlette", "import anytick.asgi", "asgi"),
        ("opentelemetry", "import anytick.otel", "otel"),
        ("rich", "import anytick.cli; anytick.cli.main()", "cli"),
        ("trio", "import anytick.testing as t; t.VirtualClock().run(id, backend='trio')", "trio"),
    ],
)
def test_a_feature_without_its_extra_says_what_to_install(missing, code, extra):
    done = python(f"import sys; sys.modules[{missing!r}] = None; import anytick; {code}")
    assert done.returncode == 1
    assert f"anytick[{extra}]" in done.stderr.splitlines()[-1]


def test_integrations_use_only_the_public_api():
    root = Path(anytick.__file__).parent
    files = [*root.glob("cli/*.py"), *(root / f"{n}.py" for n in ("settings", "asgi", "otel"))]
    source = "".join(file.read_text() for file in files)
    assert re.findall(r"anytick(?:\.(?!cli)\w+)?\._\w+", source) == []
