apiVersion: 1
datasources:
  - { name: Prometheus, uid: prometheus, type: prometheus, access: proxy, url: $PROMETHEUS_URL }
  - name: Shop catalog
    uid: shop-catalog
    type: elasticsearch
    access: proxy
    url: $ELASTICSEARCH_URL
    jsonData: { index: shop-catalog, timeField: synced_at }
  - name: Shop changes
    uid: shop-changes
    type: elasticsearch
    access: proxy
    url: $ELASTICSEARCH_URL
    jsonData: { index: shop-changes, timeField: "@timestamp" }
