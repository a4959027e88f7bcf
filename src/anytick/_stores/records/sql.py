"""The lock table. A read locks nothing; a write locks its rows, and compares them first."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import sqlalchemy as sa

from anytick._stores.driver import ReadOnly
from anytick._stores.engines import NAME, NOW, Database, execute
from anytick._stores.records import Change, Record

FIELDS = [field.name for field in fields(Record)]
TABLE = sa.Table(
    "anytick_locks_v1",
    sa.MetaData(),
    *(sa.Column(name, NAME, primary_key=True) for name in ("namespace", "name")),
    *(sa.Column(name, NAME, nullable=False, server_default="") for name in FIELDS[:2]),
    *(
        sa.Column(name, sa.BigInteger, nullable=False, server_default=sa.text("0"))
        for name in (*FIELDS[2:], "session")
    ),
    mysql_engine="InnoDB",
    mariadb_engine="InnoDB",
)
INSERT = f"INSERT INTO {TABLE.name} ({', '.join(TABLE.c.keys())})"


class TableBackend:
    """SQLite's. Values go in as constants: for a batch that is several times quicker."""

    _json = f"json_array({', '.join(FIELDS)})"
    _identity = "''"  # NULL on a server that is read-only
    _for_update = ""
    _if_present = "ON CONFLICT DO NOTHING"
    _replace = "ON CONFLICT (namespace, name) DO UPDATE SET " + ", ".join(
        f"{name} = excluded.{name}" for name in FIELDS
    )

    def __init__(self, database: Database, namespace: str, create_table: bool) -> None:
        self._database = database
        self._create_table = create_table
        self._namespace = database.literal(namespace)
        self._now = NOW[database.dialect]
        self._rows = f"FROM {TABLE.name} WHERE namespace = {self._namespace}"
        self._select = f"SELECT name, CASE WHEN keep > 0 THEN {self._json} ELSE '' END"
        # A row like a record's, so that it can go with them. No record's name is NULL.
        self._server = f"SELECT NULL, {self._concat(self._now, repr(' '), self._identity)}"

    def prepare(self) -> None:
        self._database.ensure_tables([TABLE], self._create_table)
        _, identity, texts = self.read([""])
        self.write([[("", texts[0], Record())]], 2**62, identity)  # a missing right shows now

    def read(self, names: list[str]) -> tuple[int, str, list[str]]:
        with self._database.connect() as connection:
            statement = f"{self._select} {self._named(names)} UNION ALL {self._server}"
            found = self._fetch(connection, self._database.limits + statement)
            return *self._time_and_identity(connection, found), [found.get(n, "") for n in names]

    def write(self, groups: list[list[Change]], deadline: int, identity: str) -> list[int]:
        # Only a row that exists can be locked. Rows are taken in order, against deadlocks.
        if missing := sorted(name for group in groups for name, text, _ in group if not text):
            blanks = ",".join(f"({self._namespace},{self._database.literal(n)})" for n in missing)
            into = f"{TABLE.name} (namespace, name)"
            self._database.query(f"INSERT INTO {into} VALUES {blanks} {self._if_present}")
        return self._write_existing(groups, deadline, identity)

    def unstorable(self, names: Iterable[str]) -> dict[str, str]:
        return {}

    def scan(self) -> dict[str, str]:
        return self._query(f"{self._select} {self._rows} AND keep > 0")

    def prune(self) -> None:
        # Rows are deleted by name, so that only those are locked.
        stale = f"{self._rows} AND keep < {self._now}"
        names = sorted(self._query(f"SELECT name, '' {stale}"))
        for start in range(0, len(names), 1000):
            self._database.query(f"DELETE {stale} {self._only(names[start : start + 1000])}")

    def close(self) -> None:
        self._database.close()

    def _concat(self, *parts: str) -> str:
        return " || ".join(f"({part})" for part in parts)

    def _write_existing(
        self, groups: list[list[Change]], deadline: int, identity: str
    ) -> list[int]:
        seen = {name: text for group in groups for name, text, _ in group}
        quote = self._database.literal
        lock = f"{self._select} {self._named([*seen])} ORDER BY name {self._for_update}"
        with self._database.transaction() as connection:
            found = self._fetch(connection, lock)
            # By itself, as MySQL would give the time from before any wait for the rows.
            now, server = self._time_and_identity(connection, self._fetch(connection, self._server))
            if now > deadline or server != identity:
                found.clear()
            refused, rows, all_same = [], [], found == seen
            for index, group in enumerate(groups):
                if not all_same and any(found.get(name) != text for name, text, _ in group):
                    refused.append(index)
                    continue
                rows += [
                    f"({self._namespace},{quote(name)},{quote(r.owner)},{quote(r.holder)},"
                    f"{r.until},{r.fence},{r.last},{r.since},{r.keep},0)"
                    for name, _, r in group
                    if r
                ]
            if rows:
                execute(connection, f"{INSERT} VALUES {','.join(rows)} {self._replace}")
        return refused

    def _named(self, names: list[str]) -> str:
        """The FROM clause for the named rows."""
        return f"{self._rows} {self._only(names)}"

    def _only(self, names: list[str]) -> str:
        return f"AND name IN ({','.join(map(self._database.literal, names))})"

    def _query(self, statement: str) -> dict[str, str]:
        with self._database.connect() as connection:
            return self._fetch(connection, self._database.limits + statement)

    def _fetch(self, connection: sa.Connection, statement: str) -> dict[Any, Any]:
        return dict(execute(connection, statement))

    def _time_and_identity(
        self, connection: sa.Connection, found: dict[Any, Any]
    ) -> tuple[int, str]:
        if not found[None]:
            raise ReadOnly
        now, _, identity = found[None].partition(" ")
        return int(now), identity
