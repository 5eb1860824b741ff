-- Written so that both SQLite and PostgreSQL accept it.

CREATE TABLE IF NOT EXISTS orders (
    id TEXT PRIMARY KEY,
    reference TEXT NOT NULL,
    item TEXT NOT NULL,
    quantity INTEGER NOT NULL
);

-- Orders that have yet to be announced.
CREATE TABLE IF NOT EXISTS outbox (order_id TEXT PRIMARY KEY);

-- A row for each time that an order was shipped. It has no unique key, so that a repeat shows. In
-- production add one: a crash repeats messages.
CREATE TABLE IF NOT EXISTS shipments (order_id TEXT NOT NULL, process_id BIGINT NOT NULL);
CREATE INDEX IF NOT EXISTS shipments_by_order ON shipments (order_id);
