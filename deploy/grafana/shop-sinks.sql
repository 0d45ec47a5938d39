-- What the shop's dashboard reads. Append it to the pipeline.sql that `shop/examples/generate.rs` writes.
SET 'elasticsearch.url' = '${ELASTICSEARCH_URL}';

CREATE SINK search FROM catalog WITH (ELASTICSEARCH_INDEX = 'shop-catalog');
CREATE SINK audit FROM changes('products') WITH (ELASTICSEARCH_DATA_STREAM = 'shop-changes');
