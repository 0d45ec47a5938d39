apiVersion: v2
name: afterimage
description: Tails database changes, joins them in SQL and keeps every column's history in Parquet
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
