SET 'kafka.bootstrap.servers' = '${KAFKA}';
SET 'mongodb.url' = '${MONGODB_URL}';
SET 'mysql.url' = '${MYSQL_URL}';
SET 'elasticsearch.url' = '${ELASTICSEARCH_URL}';

CREATE TABLE products (
  _id STRING PRIMARY KEY, seller_id BIGINT, category_id BIGINT, title STRING, price DECIMAL(12,2), stock INT,
  status STRING, updated_by STRING, synced_at TIMESTAMP
) WITH (MONGODB_COLLECTION = 'market.products', ACTOR = 'updated_by', IGNORE_CHANGES = 'synced_at');

CREATE TABLE sellers (id BIGINT PRIMARY KEY, name STRING) WITH (MYSQL_TABLE = 'market.sellers');

CREATE TABLE categories (id BIGINT PRIMARY KEY, name STRING, department STRING)
WITH (KAFKA_TOPIC = 'market.categories', VALUE_FORMAT = 'DEBEZIUM_JSON');

CREATE TABLE catalog AS
  SELECT p._id, p.title, p.price, p.stock, p.status, p.synced_at, s.name AS seller, c.name AS category, c.department
  FROM products p LEFT JOIN sellers s ON p.seller_id = s.id LEFT JOIN categories c ON p.category_id = c.id;

CREATE SINK search FROM catalog WITH (ELASTICSEARCH_INDEX = 'shop-catalog');
CREATE SINK audit FROM changes('products') WITH (ELASTICSEARCH_DATA_STREAM = 'shop-changes');
