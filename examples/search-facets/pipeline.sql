SET 'elasticsearch.url' = '${ELASTICSEARCH_URL}';

-- The columns come from the Avro schema.
CREATE STREAM searches
WITH (FILE = 'searches.jsonl', FILE_FORMAT = 'KCAT', VALUE_FORMAT = 'AVRO', VALUE_SCHEMA_FILE = 'searches.avsc');

CREATE STREAM facet_uses AS
  SELECT shopper, query, EXPLODE(facets)->facetId AS facet, EXPLODE(facets)->choice AS choice
  FROM searches
  EMIT CHANGES;

CREATE SINK dashboard FROM facet_uses WITH (ELASTICSEARCH_DATA_STREAM = 'events-facets-shop');
