# Loaded before every policy. Alone it restricts nothing: `sensitive` is in force only once a pattern is declared,
# and `unknown-rows` only once another rule runs at COMMIT.

bookkeeping:
  - django_migrations
  - alembic_version
  - knex_migrations
  - knex_migrations_lock
  - _prisma_migrations
  - flyway_schema_history
  - schema_migrations # Rails, Ecto, golang-migrate, dbmate
  - ar_internal_metadata # Rails
  - databasechangelog # Liquibase
  - databasechangeloglock
  - SequelizeMeta
  - __drizzle_migrations
  - __EFMigrationsHistory
  - __diesel_schema_migrations
  - _sqlx_migrations
  - goose_db_version
  - atlas_schema_revisions
  - doctrine_migration_versions
  - kysely_migration
  - kysely_migration_lock
  - mikro_orm_migrations
  - pgmigrations # node-pg-migrate
  - typeorm_metadata

rules:
  - id: sensitive
    when:
      - stmt.sensitive
      - txn.sensitive
    action: hold
    message: That data is marked sensitive. A different query that leaves it out, and has no *, needs no approval.
    examples:
      matches:
        - {sql: SELECT * FROM billing.cards, sensitive: [billing.*]}
        - {sql: SELECT * FROM users, sensitive: [public.users.password_hash]}
        - {sql: SELECT most_common_vals FROM pg_stats, sensitive: [billing.*]}
        - {changes: [{table: billing.cards, operation: delete, rows: 1}], sensitive: [billing.*]}
      passes:
        - {sql: SELECT * FROM orders, sensitive: [billing.*]}
        - {sql: SELECT id FROM users, sensitive: [public.users.password_hash]}

  - id: unknown-rows
    when: txn.unknown
    action: hold
    message: >-
      The rows that this changes cannot be counted, so they may be all of them. Check what the foreign table,
      function, trigger or block does.
    examples:
      matches:
        - changes: [{table: public.remote_orders, operation: update, rows: null}]
      passes:
        - changes: [{table: public.orders, operation: update, rows: 1}]
