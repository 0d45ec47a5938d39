SET 'auto.offset.reset' = 'earliest';
CREATE TYPE place AS STRUCT<city STRING, zip INT>;
CREATE OR REPLACE STREAM orders (id INT KEY, item STRING, units INT, tags ARRAY<STRING>, sizes ARRAY<INT>, ship place, attrs MAP<STRING, INT>)
  WITH (FILE = 'orders.jsonl', FILE_FORMAT = 'KCAT', VALUE_FORMAT = 'JSON', PARTITIONS = 1);
CREATE STREAM IF NOT EXISTS keyless (item STRING) WITH (FILE = 'orders.jsonl', FILE_FORMAT = 'KCAT', VALUE_FORMAT = 'JSON');

CREATE STREAM named WITH (KAFKA_TOPIC = 'named', VALUE_FORMAT = 'AVRO') AS
  SELECT id, UCASE(item), ship->city, tags[-1], 12 / units, AS_VALUE(id) AS copy, item + '!' AS loud FROM orders EMIT CHANGES;
CREATE STREAM built AS
  SELECT STRUCT(a := id, b := STRUCT(c := item)) AS s, MAP('x' := units, item := 0) AS m, ARRAY[units, 1] AS l,
         attrs['w'] AS w, tags[0] AS none, ROWPARTITION AS part, ROWOFFSET AS off
  FROM orders WHERE id = 1;
CREATE STREAM zipped AS SELECT id, EXPLODE(tags) AS tag, EXPLODE(sizes) * 10 AS size FROM orders;
CREATE STREAM pairs AS SELECT EXPLODE(ENTRIES(attrs, true))->k AS name FROM orders;
CREATE STREAM by_item AS SELECT * FROM orders WHERE units > 0 PARTITION BY item EMIT CHANGES;
CREATE STREAM retimed WITH (TIMESTAMP = 'at') AS SELECT id, ROWTIME + 5 AS at FROM orders WHERE id = 1;
CREATE STREAM by_city AS SELECT * FROM orders WHERE ROWTIME < '1970-01-01T00:00:02' PARTITION BY ship->city;
CREATE STREAM both AS SELECT item FROM orders WHERE id = 1 UNION ALL SELECT ROWKEY FROM keyless;
