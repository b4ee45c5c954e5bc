"""Run by Alembic, inside the transaction that store/migrate.py has opened."""

from alembic import context

from pginterlock.store.migrate import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"], version_table=VERSION_TABLE, transactional_ddl=True
)
context.run_migrations()
