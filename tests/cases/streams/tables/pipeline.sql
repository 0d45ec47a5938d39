CREATE TABLE products (id INT PRIMARY KEY, title STRING) WITH (FILE = 'products.jsonl', FILE_FORMAT = 'KCAT', VALUE_FORMAT = 'JSON');
CREATE TABLE options (id INT PRIMARY KEY, product INT, name STRING, price DOUBLE) WITH (FILE = 'options.jsonl', FILE_FORMAT = 'KCAT', VALUE_FORMAT = 'JSON');
CREATE TABLE prices AS
  SELECT product, COUNT(*) AS n, SUM(price) AS total, MIN(price) AS least, MAX(name) AS last, COUNT(DISTINCT price) AS kinds,
         TOPK(price, 1) AS top, STRING_AGG(name, '+' ORDER BY name) AS names
  FROM options GROUP BY product;
CREATE TABLE documents AS
  SELECT p.id, p.title, o.options FROM products p LEFT JOIN
    (SELECT product, ARRAY_AGG(STRUCT(name := name, price := price) ORDER BY price DESC, id) AS options FROM options GROUP BY product) o
  ON o.product = p.id;
CREATE TABLE by_title AS SELECT p.title, COUNT(o.id) AS n FROM products p LEFT JOIN options o ON o.product = p.id GROUP BY p.title;
CREATE TABLE names AS SELECT id, title AS name FROM products UNION ALL SELECT id, name FROM options WHERE price > 1;
CREATE TABLE same_id AS SELECT COALESCE(p.id, o.id) AS id, title, name FROM products p FULL JOIN options o ON p.id = o.id;
CREATE TABLE either AS SELECT title, name FROM products p FULL JOIN options o ON o.product = p.id;
CREATE TABLE cousins AS
  SELECT p.id, o.name, q.title FROM products p LEFT JOIN (options o JOIN products q ON o.product = q.id) ON o.id = p.id;
