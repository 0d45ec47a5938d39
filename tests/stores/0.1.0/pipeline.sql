SET 'elasticsearch.url' = '${INDEX_URL}';

CREATE TABLE products (
  id INT PRIMARY KEY, seller STRING, ok BOOLEAN, small SMALLINT, big BIGINT, huge BIGINT UNSIGNED, ratio FLOAT,
  score DOUBLE, price DECIMAL(12,2), title STRING, blob BYTES, day DATE, opens TIME, seen TIMESTAMP, extra JSON,
  tags ARRAY<STRING>, details STRUCT<origin STRING, sizes ARRAY<INT>>, stock MAP<STRING, INT>, editor STRING
) WITH (FILE = 'products.jsonl', VALUE_FORMAT = 'DEBEZIUM_JSON', DECIMAL_HANDLING = 'string', ACTOR = 'editor',
        IGNORE_CHANGES = 'seen');

CREATE TABLE sellers (code STRING PRIMARY KEY, name STRING, since TIMESTAMP)
WITH (FILE = 'sellers.csv', VALUE_FORMAT = 'CSV', TIMESTAMP = 'since');

CREATE STREAM clicks (shopper STRING, product INT, at BIGINT)
WITH (FILE = 'clicks.jsonl', VALUE_FORMAT = 'JSON', TIMESTAMP = 'at');

CREATE TABLE catalog AS
  SELECT p.id, p.title, p.price, p.details->origin AS origin, s.name AS seller
  FROM products p LEFT JOIN sellers s ON p.seller = s.code;

CREATE TABLE offers AS
  SELECT seller, COUNT(*) AS n, MIN(price) AS least, SUM(score) AS score, COUNT_DISTINCT(title) AS titles
  FROM products GROUP BY seller;

CREATE TABLE minutes AS
  SELECT product, COUNT(*) AS n, LATEST_BY_OFFSET(shopper) AS last FROM clicks WINDOW TUMBLING (SIZE 1 MINUTE) GROUP BY product;

CREATE TABLE visits AS
  SELECT shopper, COLLECT_LIST(product) AS products FROM clicks WINDOW SESSION (30 SECONDS) GROUP BY shopper;

CREATE STREAM views AS
  SELECT c.shopper, p.title, LAG(c.product) OVER (PARTITION BY c.shopper) AS previous
  FROM clicks c LEFT JOIN products p ON c.product = p.id;

CREATE SINK search FROM catalog WITH (ELASTICSEARCH_INDEX = 'catalog');
