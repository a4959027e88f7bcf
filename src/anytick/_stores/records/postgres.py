"""The lock table on PostgreSQL, where a lease can also end with its holder's session."""

import json
from collections.abc import Callable, Iterable
from operator import attrgetter

from anytick._stores.engines import Database
from anytick._stores.records import Change
from anytick._stores.records.session import Session
from anytick._stores.records.sql import FIELDS, INSERT, TABLE, TableBackend
from anytick._stores.sql_faults import is_untranslatable

_SESSIONS = """(
    SELECT CAST(classid AS bigint) << 32 | CAST(objid AS bigint) FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND granted
)"""
_values = attrgetter(*FIELDS)


class PostgresBackend(TableBackend):
    _json = f"""CAST(json_build_array(owner, holder,
        CASE WHEN session = 0 OR owner = '' OR session IN {_SESSIONS} THEN until ELSE 0 END,
        fence, last, since, keep) AS text)"""
    _identity = """CASE WHEN current_setting('transaction_read_only') = 'off'
        THEN extract(epoch FROM pg_postmaster_start_time()) END"""
    _replace = f"""{TableBackend._replace}, session = CASE
        WHEN ({TABLE.c.until}, {TABLE.c.fence}) = (excluded.until, excluded.fence)
        THEN {TABLE.c.session} ELSE excluded.session END"""
    _on_loss: Callable[[], None] | None = None
    _session: Session | None = None
    _session_key = 0

    def __init__(self, database: Database, namespace: str, create_table: bool) -> None:
        super().__init__(database, namespace, create_table)
        self._encodings: tuple[str, ...] = ()  # the database's and the connection's
        self._characters: dict[str, bool] = {}  # whether they can hold each

    def prepare(self) -> None:
        super().prepare()
        [self._encodings] = self._database.query(
            "SELECT current_setting('server_encoding'), current_setting('client_encoding')"
        )

    def use_sessions(self, on_loss: Callable[[], None]) -> None:
        """Tie leases to an advisory lock that lasts as long as a connection of its own."""
        if not (driver := self._database.engine.driver).startswith("psycopg"):
            raise ValueError(
                f"PostgresAdvisoryLock needs psycopg or psycopg2, got {driver}; "
                "pass a plain postgresql:// URL, or use LeaseLock"
            )
        self._on_loss = on_loss

    def read(self, names: list[str]) -> tuple[int, str, list[str]]:
        # The server may have dropped the session without a word reaching us.
        alive = f"SELECT {self._session_key} IN {_SESSIONS}"
        if self._on_loss is not None and not self._database.query(alive)[0][0]:
            self._end_session()
            self._session = Session(self._database.engine, self._on_loss)
            self._session_key = self._session.key
        return super().read(names)

    def unstorable(self, names: Iterable[str]) -> dict[str, str]:
        narrow = next((each for each in self._encodings if each != "UTF8"), None)
        if narrow is None:
            return {}
        return {
            name: f"the name {name!r} cannot be locked: it does not fit the database's encoding, "
            f"{narrow}; choose an ASCII name, or use a UTF8 database"
            for name in names
            if not (name.isascii() or self._holds(name))
        }

    def close(self) -> None:
        self._end_session()
        super().close()

    def _write_existing(
        self, groups: list[list[Change]], deadline: int, identity: str
    ) -> list[int]:
        """In one statement: beside a busy event loop, each round trip waits for the GIL."""
        literal = self._database.literal
        changes = [
            (number, name, text, *(_values(record) if record else ()))
            for number, group in enumerate(groups)
            for name, text, record in group
        ]
        rows = self._database.query(f"""
            WITH change AS (
                SELECT (j->0)::int AS number, j->>1 AS wanted, j->>2 AS seen, j
                FROM jsonb_array_elements({literal(json.dumps(changes, ensure_ascii=False))}) t(j)
                ORDER BY wanted),
            changed AS MATERIALIZED (
                SELECT number FROM change LEFT JOIN LATERAL (
                    {self._select} AS text {self._rows} AND name = wanted FOR UPDATE) found ON true
                WHERE text IS DISTINCT FROM seen),
            server AS MATERIALIZED (
                SELECT {self._now} <= {deadline} AND ({self._identity})::text = {literal(identity)}
                    AS is_as_read
                FROM (SELECT count(*) FROM changed) after_any_wait),
            saved AS (
                {INSERT} SELECT {self._namespace}, wanted, j->>3, j->>4, (j->5)::int8, (j->6)::int8,
                    (j->7)::int8, (j->8)::int8, (j->9)::int8, {self._session_key}
                FROM change, server
                WHERE is_as_read AND j->3 IS NOT NULL AND number NOT IN (TABLE changed)
                {self._replace})
            SELECT is_as_read, ARRAY(SELECT DISTINCT number FROM changed ORDER BY 1) FROM server""")
        [(is_as_read, refused)] = rows
        return list(refused if is_as_read else range(len(groups)))

    def _named(self, names: list[str]) -> str:
        """One look-up for each. Until the table is analyzed, IN would read the whole namespace."""
        return f"""FROM unnest(ARRAY[{",".join(map(self._database.literal, names))}]) wanted,
            LATERAL (SELECT * {self._rows} AND name = wanted OFFSET 0) found"""

    def _holds(self, name: str) -> bool:
        if self._encodings[0] == "SQL_ASCII" and len(name.encode()) > 255:
            return False  # it takes any byte for a character
        return all(map(self._holds_character, name))

    def _holds_character(self, character: str) -> bool:
        if character not in self._characters:
            try:
                self._database.query(f"SELECT {self._database.literal(character)}")
                self._characters[character] = True
            except Exception as error:
                if not is_untranslatable(error):
                    raise
                self._characters[character] = False
        return self._characters[character]

    def _end_session(self) -> None:
        if self._session is not None:
            self._session.end()
