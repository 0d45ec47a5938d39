-- Generated page views. For real ones, write KAFKA_TOPIC and VALUE_FORMAT in place of DATAGEN.
CREATE STREAM pageviews (userid STRING KEY, pageid STRING, viewtime BIGINT)
WITH (DATAGEN = 'pageviews', TIMESTAMP = 'viewtime');

CREATE TABLE sessions AS
  SELECT userid,
         COUNT(*) AS views,
         (WINDOWEND - WINDOWSTART) / 1000 AS seconds,
         EARLIEST_BY_OFFSET(pageid) AS entry_page,
         LATEST_BY_OFFSET(pageid, 3) AS last_pages
  FROM pageviews
  WINDOW SESSION (60 SECONDS, GRACE PERIOD 5 MINUTES)
  GROUP BY userid
  EMIT CHANGES;

CREATE STREAM pauses AS
  SELECT userid, pageid, ROWTIME - LAG(ROWTIME) OVER (PARTITION BY userid) AS pause_ms FROM pageviews;
