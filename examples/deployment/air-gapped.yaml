# One tenant that runs both planes itself, with no way out.
version: 1

control_plane:
  variant: self-operated
  url: https://control.plant.internal:7400
  networks: [10.0.0.0/24]

# Where administrators log in from.
allow_from: [10.255.0.0/24]

kubernetes:
  image: registry.plant.internal/partywall:0.1.0
  storage_class: local-ssd
  private_ca: true

tenants:
  - tenant_id: tenant:enterprise:initech
    instances:
      - business_instance_id: plant
        deployment_mode: air-gapped
        data_plane_operator: customer
        networks: [10.1.0.0/16]
        allow_to: [10.53.0.0/24]
        allowed_hosts: [grafana.initech.example.com]
        endpoints:
          redis: redis://redis
          qdrant: http://10.9.0.4:6333
          grafana: https://grafana.initech.example.com
