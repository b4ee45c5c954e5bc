"""Starting, stopping, and several replicas."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psycopg
import pytest

from pginterlock.demo.postgres import free_port
from tests.server.support import Raw, cancel, is_listening, logged
from tests.support.database import Database, eventually
from tests.support.proxy import Proxy, interlock


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_lets_transactions_finish_until_the_deadline(own_proxy, db, workers):
    db.run("CREATE TABLE t (n int)")
    proxy = own_proxy(workers=workers, drain_timeout="3s", rules="rules: []", extend=False)
    with proxy.connect(db) as prompt, closing(proxy.connect(db)) as late, proxy.connect(db) as idle:
        prompt.execute("BEGIN; INSERT INTO t VALUES (1)")
        late.execute("BEGIN; INSERT INTO t VALUES (2)")
        assert proxy.api.get("/readyz").status_code == 200
        proxy.process.terminate()
        eventually(lambda: len(logged(proxy, "draining")) == workers)
        assert proxy.api.get("/readyz").status_code == 503
        assert not is_listening(proxy.port)
        prompt.execute("COMMIT")
        with pytest.raises(psycopg.OperationalError):
            idle.execute("SELECT 1")
        assert proxy.process.wait(30) == 0
    assert db.run("SELECT n FROM t") == [(1,)]


def test_the_first_token_is_printed_apart_from_the_log_and_works(cluster, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "INTERLOCK_TOKEN"}
    flags = ["--upstream", cluster.dsn(), "--listen", "0", "--admin", str(free_port()), "--rules", "base"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": environment, "cwd": tmp_path}
    with subprocess.Popen([sys.executable, "-m", "pginterlock", "serve", *flags], **options) as server:
        try:
            _, url, token = (server.stdout.readline().strip().partition("=")[2] for _ in range(3))
            assert httpx.get(
                f"{url}/api/v1/tickets", headers={"Authorization": f"Bearer {token}"}, timeout=30
            ).is_success
        finally:
            server.send_signal(signal.SIGINT)
        log = server.communicate(timeout=30)[1]
    assert server.returncode == 0
    assert token not in log
    assert cluster.password not in log
    assert (tmp_path / "interlock-state").is_dir()


def test_a_store_that_cannot_be_opened_stops_every_worker(cluster, tmp_path):
    (tmp_path / "file").touch()
    flags = ["--listen", "0", "--admin", "0", "--rules", "base", "--workers", "2", "--state", tmp_path / "file"]
    done = interlock("serve", "--upstream", cluster.dsn(), *flags, timeout=60)
    assert done.returncode == 2
    assert "interlock: cannot open the store" in done.stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_a_state_folder_has_one_server_and_a_killed_one_frees_it(own_proxy, cluster, db, tmp_path, workers):
    first = own_proxy(workers=workers, rules="rules: []", extend=False)
    (tmp_path / "link").symlink_to(first.config["state"])
    flags = ["--listen", "0", "--admin", "0", "--rules", "base", "--state", tmp_path / "link"]
    second = interlock("serve", "--upstream", cluster.dsn(), *flags, timeout=60)
    assert (second.returncode, "another `interlock serve` is using the state folder" in second.stderr) == (2, True)
    with first.connect(db) as agent:
        agent.execute("BEGIN; CREATE TABLE t (); COMMIT")

    first.process.kill()  # the supervisor alone, if there is one
    first.process.wait()
    with own_proxy(state=first.config["state"], rules="rules: []", extend=False).connect(db) as agent:
        agent.execute("BEGIN; INSERT INTO t DEFAULT VALUES; COMMIT")
    assert db.value("SELECT count(*) FROM t") == 1


def test_cancel_crosses_replicas_and_their_store_is_out_of_reach(cluster, db, tmp_path_factory):
    state = Database(cluster)
    one, two = (
        Proxy(cluster, tmp_path_factory.mktemp("replica"), state=state.dsn, rules="rules: []", extend=False)
        for _ in range(2)
    )
    try:
        list(ThreadPoolExecutor(2).map(Proxy.start, (one, two)))
        with pytest.raises(psycopg.OperationalError, match="may not reach database"):
            one.connect(state)
        with Raw(one.port) as raw:
            raw.start(user=db.name)
            key = raw.log_in(db).key
            raw.sleep(db)
            cancel(two.port, key)
            assert raw.error() == "57014"
    finally:
        for proxy in (one, two):
            proxy.stop()
        state.drop()
