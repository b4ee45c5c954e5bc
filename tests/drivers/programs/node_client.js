// node-postgres. Each line of input is a step and a DSN, and is answered with a line of JSON.
const readline = require("node:readline");
const { Client, Pool } = require("pg");

const ADD = "INSERT INTO customers (id, name) VALUES ($1, $2)";
const failure = (error) => ({ code: error.code, message: error.message, position: error.position });
const summary = ({ command, rowCount, rows }) => ({ command, rowCount, rows });

async function connected(connectionString, work) {
  const client = new Client({ connectionString });
  await client.connect();
  try {
    return await work(client);
  } finally {
    await client.end();
  }
}

async function inTransaction(pool, work) {
  const client = await pool.connect();
  try {
    await client.query("BEGIN");
    const result = await work(client);
    await client.query("COMMIT");
    return result;
  } catch (error) {
    await client.query("ROLLBACK");
    return failure(error);
  } finally {
    client.release();
  }
}

let kept; // a pool of one that lasts from step to step

const steps = {
  reads: (dsn) =>
    connected(dsn, async (client) => {
      const values = ["é", Buffer.from([0, 255]), [1, null], { a: 1 }, new Date(0), null];
      const types = "SELECT $1::text a, $2::bytea b, $3::int[] c, $4::jsonb d, $5::timestamptz e, $6::int f";
      const named = { name: "one", text: "SELECT * FROM orders WHERE id = $1" };
      return [
        summary(await client.query(types, values)),
        summary(await client.query({ ...named, values: [1] })),
        summary(await client.query({ ...named, values: [2], binary: true })),
        summary(await client.query({ text: "SELECT id FROM customers ORDER BY id", rows: 7 })),
        (await client.query("SELECT 1 a; SELECT 2 b")).map(summary),
        summary(await client.query("")),
        await client.query("SELECT nothing FROM orders WHERE id = $1", [1]).catch(failure),
        await client.query("SELECT 1 / $1::int", [0]).catch(failure),
      ];
    }),

  async transactions(connectionString) {
    const pool = new Pool({ connectionString, max: 3 });
    const add = (id) => async (client) => summary(await client.query({ name: "add", text: ADD, values: [id, "é"] }));
    const seen = await Promise.all([100, 101, 1, 102, 103, 104].map((id) => inTransaction(pool, add(id))));
    const script = "BEGIN; UPDATE orders SET paid = true WHERE id = 1 RETURNING id; SELECT 1 a; COMMIT";
    seen.push((await pool.query(script)).map(summary));
    await pool.end();
    return seen;
  },

  autocommit: (dsn) =>
    connected(dsn, async (client) => [
      await client.query(ADD, [100, "new"]).then(summary, failure),
      await client.query(ADD, [100, "again"]).then(summary, failure),
      await client.query("INSERT INTO customers VALUES (101); SELECT 1 / 0").then(summary, failure),
      await client.query({ text: `${ADD} RETURNING id`, values: [102, "paged"], rows: 5 }).then(summary, failure),
    ]),

  async mark(connectionString) {
    kept ??= new Pool({ connectionString, max: 1, idleTimeoutMillis: 0 });
    const text = "UPDATE orders SET note = note || '!' WHERE id <= $1";
    const result = await inTransaction(kept, (client) => client.query({ name: "mark", text, values: [500] }));
    return [result.code ?? result.rowCount, (await kept.query("SELECT pg_backend_pid() pid")).rows[0].pid];
  },

  async close() {
    await kept?.end();
    kept = undefined;
    return null;
  },
};

(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [step, dsn] = line.split(" ");
    console.log(JSON.stringify(await steps[step](dsn)));
  }
})();
