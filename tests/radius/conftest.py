import secrets

import psycopg
import pytest

from tests.radius.agent import Agent
from tests.support.database import Database


@pytest.fixture(scope="module")
def shared_db(cluster):
    database = Database(cluster)
    yield database
    database.drop()


@pytest.fixture
async def agent(shared_db):
    """A connection whose search_path is a new schema, `agent.schema`. A database for each test would cost far more."""
    schema = f"s_{secrets.token_hex(4)}"
    async with await psycopg.AsyncConnection.connect(shared_db.dsn, autocommit=True) as connection:
        await connection.execute(f"CREATE SCHEMA {schema}; SET search_path = {schema}")
        yield Agent(connection, shared_db, schema)
