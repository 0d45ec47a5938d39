-- Sellers upload their whole catalogue every day. MongoDB is sent only the cells that differ.
SET 'mongodb.url' = '${MONGODB_URL}';

CREATE TABLE offers (
  seller STRING, sku STRING, title STRING, price DECIMAL(10,2), stock INT,
  PRIMARY KEY (seller, sku)
) WITH (FILE = 'feeds/{seller}-*.csv', VALUE_FORMAT = 'CSV', COMPLETE_BY = 'seller');

CREATE SINK shop FROM offers WITH (MONGODB_COLLECTION = 'shop.offers');
