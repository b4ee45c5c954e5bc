# The default policy, with every write denied.
include: [default]

rules:
  - id: read-only
    when:
      - stmt.effect in ["write", "schema", "code", "maintenance"] || stmt.locks_rows
      - '"lasting_function" in stmt.hazards || "finish_prepared" in stmt.hazards'
      - stmt.functions.exists(f, f.matches("^(nextval|lo_(creat|create|from_bytea|put|truncate|truncate64|unlink)|lowrite)$"))
      # What a function writes shows only at COMMIT.
      - txn.rows > 0
    action: deny
    message: This connection may only read. Give your user the statement, so that they can run it themselves.
    examples:
      matches:
        - INSERT INTO orders VALUES (1)
        - CREATE TABLE notes (body text)
        - WITH gone AS (DELETE FROM orders WHERE id = 3 RETURNING id) SELECT * FROM gone
        - SELECT * FROM orders FOR UPDATE
        - SELECT nextval('orders_id_seq')
        - SELECT pg_terminate_backend(4242)
        - CALL archive_order(3)
        - changes: [{table: public.orders, operation: insert, rows: 1}]
      passes:
        - SELECT * FROM orders
        - EXPLAIN DELETE FROM orders
        - BEGIN; SET search_path = sales; LOCK TABLE orders IN ACCESS SHARE MODE; COMMIT
