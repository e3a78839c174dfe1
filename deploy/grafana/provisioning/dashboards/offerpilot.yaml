apiVersion: 1
providers:
  - name: offerpilot
    type: file
    options:
      path: /etc/grafana/dashboards
