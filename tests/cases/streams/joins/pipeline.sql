CREATE STREAM orders (id INT KEY, buyer STRING) WITH (FILE = 'orders.jsonl', FILE_FORMAT = 'KCAT', VALUE_FORMAT = 'JSON');
CREATE STREAM parcels (id INT KEY, depot STRING) WITH (FILE = 'parcels.jsonl', FILE_FORMAT = 'KCAT', VALUE_FORMAT = 'JSON');
CREATE TABLE users (id STRING PRIMARY KEY, tier INT) WITH (FILE = 'users.jsonl', FILE_FORMAT = 'KCAT', VALUE_FORMAT = 'JSON');
CREATE TABLE tiers (id INT PRIMARY KEY, name STRING) WITH (FILE = 'tiers.jsonl', FILE_FORMAT = 'KCAT', VALUE_FORMAT = 'JSON');
CREATE TABLE members AS SELECT u.id, t.name FROM users u JOIN tiers t ON u.tier = t.id;
CREATE TABLE depots AS SELECT id, LATEST_BY_OFFSET(depot) AS depot FROM parcels GROUP BY id;

CREATE STREAM enriched AS SELECT o.id, u.id, tier FROM orders o LEFT JOIN users u ON o.buyer = u.id EMIT CHANGES;
CREATE STREAM named AS SELECT o.id AS id, name FROM orders o JOIN members m ON m.id = o.buyer WHERE name <> 'none';
CREATE TABLE per_tier AS SELECT u.tier, COUNT(*) AS n FROM orders o JOIN users u ON o.buyer = u.id GROUP BY u.tier;
CREATE STREAM routed AS SELECT o.id AS id, depot FROM orders o JOIN depots d ON o.id = d.id;

CREATE STREAM shipped AS SELECT * FROM orders o INNER JOIN parcels p WITHIN 2 SECONDS ON o.id = p.id;
CREATE STREAM waited AS SELECT o.id AS id, depot FROM orders o LEFT JOIN parcels p WITHIN (0 SECONDS, 2 SECONDS) GRACE PERIOD 10 SECONDS ON o.id = p.id;
CREATE STREAM eager AS SELECT ROWKEY AS id, buyer, depot FROM orders o FULL OUTER JOIN parcels p WITHIN 2 SECONDS ON o.id = p.id WHERE o.id = 1 OR p.id = 9;
