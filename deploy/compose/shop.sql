-- Writes made-up products to MongoDB, ten a second after the first 10,000, and categories to a Debezium topic.
SET 'kafka.bootstrap.servers' = '${KAFKA}';
SET 'mongodb.url' = '${MONGODB_URL}';

CREATE TABLE products (
  _id STRING PRIMARY KEY, seller_id BIGINT, category_id BIGINT, title STRING, price DECIMAL(12,2), stock INT,
  status STRING, updated_by STRING, synced_at TIMESTAMP
) WITH (DATAGEN = 'shop.products', RETENTION = '1 day');
CREATE TABLE categories WITH (DATAGEN = 'shop.categories');

CREATE SINK to_mongodb FROM products WITH (MONGODB_COLLECTION = 'market.products');
CREATE SINK to_kafka FROM categories
WITH (KAFKA_TOPIC = 'market.categories', VALUE_FORMAT = 'DEBEZIUM_JSON', PARTITIONS = 1);
