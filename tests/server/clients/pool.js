// Uses the tables of shop.sql through node-postgres, at the URL that it is given.
const assert = require("node:assert/strict");
const { Pool } = require("pg");

async function main(pool) {
  const rows = async (...query) => (await pool.query(...query)).rows;
  assert.match((await rows("SELECT version()"))[0].version, /^PostgreSQL \d+/);

  const byIds = (ids) => rows({ name: "by ids", text: "SELECT name FROM users WHERE id = ANY($1)", values: [ids] });
  assert.deepEqual(await Promise.all([[1], [2], [3]].map(byIds)), [[{ name: "Ada" }], [{ name: "Bo" }], []]);

  const row = { b: true, f8: 0.5, t: "it's", bytes: Buffer.from([0, 255]), jb: { a: [1] }, numbers: [1, null] };
  const columns = Object.keys(row).join(", ");
  const insert = `INSERT INTO kinds (${columns}) VALUES ($1, $2, $3, $4, $5, $6) RETURNING ${columns}`;
  assert.deepEqual(await rows(insert, Object.values(row)), [row]);
  assert.deepEqual(await rows('SELECT "Joined At" AS at FROM users WHERE id = 1'), [{ at: new Date("2024-03-01T12:00Z") }]);

  const client = await pool.connect();
  await client.query("BEGIN");
  assert.equal((await client.query("UPDATE sales.orders SET total = $1", [0])).rowCount, 2);
  await assert.rejects(client.query("INSERT INTO users (id, name) VALUES (1, 'again')"), { code: "23505" });
  await client.query("ROLLBACK");
  client.release();
  assert.deepEqual(await rows("SELECT sum(total) AS total FROM sales.orders"), [{ total: "19.75" }]);

  const listed = "SELECT table_name FROM information_schema.tables WHERE table_schema = $1";
  assert.deepEqual(await rows(listed, ["sales"]), [{ table_name: "orders" }]);
  console.log("passed");
}

const pool = new Pool({ connectionString: process.argv[2], max: 2 });
main(pool).then(() => pool.end());
