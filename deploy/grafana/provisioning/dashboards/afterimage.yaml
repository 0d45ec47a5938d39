apiVersion: 1
providers:
  - { name: afterimage, folder: afterimage, type: file, options: { path: /var/lib/grafana/dashboards } }
