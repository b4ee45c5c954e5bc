import asyncio
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, insert, select, text

from pginterlock.demo.postgres import Cluster, free_port
from pginterlock.store import engines, migrate, tables
from pginterlock.store import store as store_module
from pginterlock.store.store import Store, StoreError
from tests.support.desks import Site, sqlite_only


def failure(sql="SELECT 1"):
    return insert(tables.failures).values(agent="coder", database="shop", sql=sql, error="", failed_at=1)


async def count(site):
    return (await site.rows(select(func.count()).select_from(tables.failures)))[0][0]


@contextmanager
def locked(location):
    if engines.is_dsn(location):
        with psycopg.connect(location) as other:
            other.execute(f"LOCK failures, {migrate.VERSION_TABLE} IN EXCLUSIVE MODE")
            yield
    else:
        with closing(sqlite3.connect(Path(location, engines.FILE_NAME), isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield


async def test_the_migrations_make_the_tables_that_the_code_uses(site):
    def differences(connection):
        options = {"include_name": lambda name, kind, _: kind != "table" or name in tables.metadata.tables}
        return compare_metadata(MigrationContext.configure(connection, opts=options), tables.metadata)

    assert await (await site.store()).read(differences) == []


async def test_work_runs_off_the_event_loop_and_an_exception_rolls_it_back(site):
    def work(connection):
        connection.execute(failure())
        raise KeyError(threading.current_thread())

    store = await site.store()
    with pytest.raises(KeyError) as raised:
        await store.run(work)
    assert raised.value.args[0] is not threading.current_thread()
    assert (await count(site), store.failures) == (0, 0)


async def test_any_text_can_be_stored(site):
    await site.store()
    await site.execute(failure("nul \0, surrogate \udcff, '; -- \N{SNOWMAN}"))
    assert await site.rows(select(tables.failures.c.sql)) == [("nul \ufffd, surrogate \\udcff, '; -- \N{SNOWMAN}",)]


async def test_commits_are_durable(site):
    store = await site.store()
    asked = ["SHOW synchronous_commit"] if store.dsn else ["PRAGMA journal_mode", "PRAGMA synchronous"]
    assert [(await site.rows(text(sql)))[0][0] for sql in asked] == (["on"] if store.dsn else ["wal", 2])


@sqlite_only
async def test_the_folder_and_its_files_are_private(site):
    folder = Path(site.location)
    folder.mkdir(mode=0o755)
    await site.store()
    await site.execute(failure())
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


@sqlite_only
async def test_a_folder_that_holds_other_things_keeps_its_mode(site):
    folder = Path(site.location)
    (folder / "project").mkdir(parents=True)
    folder.chmod(0o755)
    await site.store()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / engines.FILE_NAME)] == [0o755, 0o600]


@sqlite_only
async def test_the_health_check_reaches_the_disk_and_changes_nothing(site):
    store, log = await site.store(), Path(site.location, f"{engines.FILE_NAME}-wal")
    size = log.stat().st_size
    assert await store.healthy()
    assert log.stat().st_size > size
    assert await site.rows(text(f"SELECT * FROM {migrate.VERSION_TABLE}")) == [(migrate.revisions()[-1],)]


def test_processes_that_start_together_migrate_once_and_later_ones_skip_alembic(location):
    program = (
        "import asyncio, sys; from pginterlock.store.store import Store; print('ready', flush=True); input()\n"
        "asyncio.run(Store.open(sys.argv[1])); print('alembic' in sys.modules)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", program, location], **pipes) for _ in range(2)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 2
    for process in processes:
        print(file=process.stdin, flush=True)
    assert sorted(process.communicate()[0] for process in processes) == ["False\n", "True\n"]


async def test_a_store_from_the_first_release_is_upgraded_and_keeps_its_rows(site, monkeypatch):
    from alembic import command

    upgrade = command.upgrade
    with monkeypatch.context() as patch:
        patch.setattr(command, "upgrade", lambda config, _: upgrade(config, "0001"))
        await site.store()
    await site.execute(failure())
    await site.store()
    assert await site.rows(text(f"SELECT * FROM {migrate.VERSION_TABLE}")) == [(migrate.revisions()[-1],)]
    assert await count(site) == 1


async def test_a_store_from_a_newer_release_is_refused(site):
    await site.store()
    await site.execute(text(f"UPDATE {migrate.VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(StoreError, match=r"newer pginterlock \(format 9999"):
        await site.store()


async def test_a_locked_store_fails_its_whole_queue_after_one_wait_and_still_reads(site, monkeypatch):
    monkeypatch.setattr(engines, "LOCK_SECONDS", 0.2)
    store, tried = await site.store(), []

    def work(connection):
        connection.execute(failure())

    begin = store._engine.begin
    monkeypatch.setattr(store._engine, "begin", lambda: tried.append(1) or begin())
    with locked(site.location):
        results = await asyncio.gather(*(store.run(work) for _ in range(50)), return_exceptions=True)
        assert all(isinstance(each, StoreError) and "lock" in str(each) for each in results)
        assert len(tried) < 10
        assert await count(site) == 0
        assert not await store.healthy()
    assert await store.healthy()
    await store.run(work)
    assert (await count(site), store.failures) == (1, 51)


@sqlite_only
async def test_callers_do_not_queue_without_bound_and_one_that_gave_up_commits_nothing(site, monkeypatch):
    monkeypatch.setattr(store_module, "QUEUE_LIMIT", 2)
    store, release = await site.store(), threading.Event()

    def stuck(connection):
        connection.execute(failure())
        release.wait(30)

    results = await asyncio.gather(*(store.run(stuck, timeout=0.05) for _ in range(3)), return_exceptions=True)
    release.set()
    assert ["did not answer" in str(each) for each in results] == [True, True, False]
    assert "overloaded" in str(results[2])
    assert await store.healthy()
    assert await count(site) == 0


@sqlite_only
async def test_a_full_store_names_the_cause_and_not_the_data(site):
    def fill(connection):
        connection.exec_driver_sql("PRAGMA max_page_count = 1")
        connection.execute(failure("secret" * 100_000))

    store = await site.store()
    with pytest.raises(StoreError, match=r"^the store failed: database or disk is full$"):
        await store.run(fill)
    assert await count(site) == 0


async def test_it_reconnects_after_postgres_restarts():
    with Cluster({"fsync": "off", "shared_buffers": "8MB"}) as own:
        site = Site(own.dsn())
        store = await site.store()
        await site.execute(failure())
        own.control("restart")
        assert await count(site) == 1
        own.control("stop")
        with pytest.raises(StoreError) as raised:
            await site.execute(failure())
        assert own.password not in str(raised.value)
        own.control("start")
        assert await store.healthy()
        await site.close()


async def test_a_bad_location_is_explained_without_its_password(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "junk").mkdir()
    (tmp_path / "junk" / engines.FILE_NAME).write_text("not a database " * 100)
    causes = {
        str(tmp_path / "file"): "File exists",
        str(tmp_path / "junk"): "not a database",
        "mysql://me:hunter2@127.0.0.1/state": "valid Postgres DSN",
        f"host=127.0.0.1 port={free_port()} password=hunter2": "refused",
    }
    for location, cause in causes.items():
        with pytest.raises(StoreError, match=f"cannot open the store.*{cause}") as raised:
            await Store.open(location)
        assert "hunter2" not in str(raised.value)
