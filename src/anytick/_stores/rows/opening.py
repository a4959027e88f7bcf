"""From what a user names as the store to its rows. A driver is imported only when it is used."""

from anytick._base.errors import needs_extra
from anytick._base.values import identifier
from anytick._stores import urls
from anytick._stores.rows.store import RowStore
from anytick._stores.rows.threaded import ThreadedRows


def open_rows(
    target: object,
    *,
    namespace: str = "anytick",
    create_table: bool = True,
    volatile: bool = False,
) -> RowStore:
    """Make a row store, for `async with`. It connects at its first call.

    Args:
        target: `"memory"`, a URL, a sync SQLAlchemy `Engine` or a sync Redis client.
        namespace: Keeps applications on one server apart.
        create_table: Whether a missing table, or SQLite file, is created or is an error.
        volatile: Accept a Redis that can forget what it was told.

    Raises:
        TypeError: `target` is none of these, or is async.
        ValueError: The URL is malformed or names no store, or the namespace cannot be stored.
        MissingExtra: The store's driver is not installed.
    """
    identifier(namespace, "namespace")
    extra = _extra_for(target)
    with needs_extra(extra, "this store"):
        import msgspec  # noqa: F401  # the rows import it later, where its lack would be a riddle

        if extra == "store":
            from anytick._stores.rows.memory import MemoryRows

            return MemoryRows()
        if extra == "redis":
            from anytick._stores.clients import RedisServer
            from anytick._stores.rows.redis import RedisBackend
        else:
            from anytick._stores.engines import Database
            from anytick._stores.rows.sql.opening import backend_for
    if extra == "redis":
        server = RedisServer(target)
        backend = RedisBackend(server, namespace, volatile, has_timeouts=isinstance(target, str))
        return ThreadedRows(server, backend, namespace)
    database = Database(target, idle=4)
    return ThreadedRows(database, backend_for(database, namespace, create_table), namespace)


def _extra_for(target: object) -> str:
    """The extra that `target` needs, which also tells its kind."""
    if isinstance(target, str):
        if target.strip().lower() == "memory":
            return "store"
        if extra := urls.extra_for(target):
            return extra
        raise ValueError(
            f"unknown store {urls.scheme(target)[:40]!r}; use 'memory', or a URL such as "
            f"sqlite:///jobs.db that starts with one of {urls.SCHEMES}"
        )
    packages = {kind.__module__.partition(".")[0] for kind in type(target).__mro__}
    if "redis" in packages:
        return "redis"
    if "sqlalchemy" in packages:
        return "sqlite"
    raise TypeError(
        "the store must be 'memory', a URL such as sqlite:///jobs.db, a sync SQLAlchemy Engine "
        f"or a sync Redis client, got a {type(target).__name__}"
    )
