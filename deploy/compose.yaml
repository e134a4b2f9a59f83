name: iblds

x-iblds: &iblds
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment: &environment
    IBLDS_BOOTSTRAP_SERVERS: kafka:19092
  restart: unless-stopped

x-once: &once
  <<: *iblds
  depends_on:
    kafka: {condition: service_healthy}
  restart: "no"

x-stage: &stage
  <<: *iblds
  environment:
    <<: *environment
    IBLDS_CONFIG: /etc/iblds/job.toml
    IBLDS_METRICS_HOST: 0.0.0.0
    IBLDS_METRICS_PORT: "9464"
  volumes: ["./job.toml:/etc/iblds/job.toml:ro"]
  depends_on:
    topics: {condition: service_completed_successfully}
    past-payments: {condition: service_completed_successfully}
  stop_grace_period: 60s
  healthcheck: &ready
    test:
      - CMD
      - python
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:9464/readyz")
    interval: 5s
    start_period: 90s

x-producer: &producer
  <<: *iblds
  depends_on:
    learner: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_RETENTION_HOURS: 24
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      start_period: 60s
    restart: unless-stopped

  topics:
    <<: *once
    environment:
      <<: *environment
      IBLDS_CONFIG: /etc/iblds/job.toml
    volumes: ["./job.toml:/etc/iblds/job.toml:ro"]
    command: [topics, create, --partitions, "6"]

  # docker compose up --scale learner=3 --scale relay=2
  relay:
    <<: *stage
    command: [relay]

  learner:
    <<: *stage
    command: [learn]

  challenger:
    <<: *stage
    command: [learn, --name, challenger, --learner, iblds, --shadow]

  metrics:
    <<: *stage
    command: [metrics]

  gateway:
    <<: *stage
    command: [serve, --host, 0.0.0.0, --port, "8080", --allow-anonymous]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *ready
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8080/readyz")

  # From here to Prometheus, the services stand in for your own producers.
  past-payments:
    <<: *once
    command: [produce, payments, --history, 1h, --examples, "10000", --chargebacks-within, 10s]

  payments:
    <<: *producer
    command: [produce, payments, --history, "0", --rate, "100", --chargebacks-within, 10s]

  shifting:
    <<: *producer
    command: [produce, sine2, --loop, --rate, "100", --query-every, "10"]

  drifting:
    <<: *producer
    command: [produce, means2, --loop, --rate, "100", --drift-speed, "5"]

  real-data:
    <<: *producer
    command: [produce, digits, --hidden-context, auto, --loop, --rate, "20"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/model-quality.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
      metrics: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
      interval: 5s
    restart: unless-stopped

volumes:
  kafka:
  prometheus:
  grafana:
