# Airflow on PostgreSQL, a Spark standalone cluster, a PostgreSQL catalog and an S3 warehouse.
#
#   python3 deploy/make_env.py && docker compose up --build
#
# docs/deployment.md says what each part is for, and what to change for production.
name: cdclog

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?run python3 deploy/make_env.py}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run python3 deploy/make_env.py}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-airflow-environment: &airflow-environment
  <<: *s3-client
  AIRFLOW_HOME: /data/airflow
  AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SECRET_KEY:?run python3 deploy/make_env.py}
  AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run python3 deploy/make_env.py}
  AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
  AIRFLOW__CORE__DAGS_FOLDER: /opt/cdclog/dags
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
  AIRFLOW__CORE__EXECUTOR: LocalExecutor
  AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run python3 deploy/make_env.py}
  AIRFLOW__CORE__LOAD_EXAMPLES: "false"
  AIRFLOW__CORE__PARALLELISM: "3"
  AIRFLOW__CORE__PLUGINS_FOLDER: /opt/cdclog/plugins
  AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /data/airflow/passwords.json
  AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://cdclog:${POSTGRES_PASSWORD:?run python3 deploy/make_env.py}@postgres:5432/airflow
  AIRFLOW_CONN_SPARK_DEFAULT: '{"conn_type": "spark", "host": "spark://spark-master:7077"}'
  # For deploy/cdclog.toml.
  CDCLOG_CONFIG: /opt/cdclog/deploy/cdclog.toml
  CDCLOG_DATA: /data
  CDCLOG_SPARK_MASTER: spark://spark-master:7077

x-cdclog: &cdclog
  image: cdclog
  pull_policy: never
  init: true
  restart: unless-stopped

x-airflow: &airflow
  <<: *cdclog
  environment: *airflow-environment
  depends_on:
    init: {condition: service_completed_successfully}

x-landing: &landing ./landing:/data/landing:ro

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_DB: airflow
      POSTGRES_USER: cdclog
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql
      - ./deploy/catalog.sql:/docker-entrypoint-initdb.d/catalog.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=cdclog, --dbname=airflow]
      interval: 5s
      retries: 30

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port asks for keys, so the others stay on the container's loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment: *s3-keys
    volumes:
      - s3:/data

  # Builds the image, which is why the services that use it wait for this one.
  init:
    image: cdclog
    build: .
    command: [python, /opt/cdclog/deploy/init.py]
    environment:
      <<: *airflow-environment
      AIRFLOW_ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?run python3 deploy/make_env.py}
    volumes:
      - airflow:/data/airflow
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_started}

  spark-master:
    <<: *cdclog
    command: [spark-class, org.apache.spark.deploy.master.Master]
    environment:
      SPARK_MASTER_HOST: spark-master
      SPARK_MASTER_OPTS: -Dspark.master.rest.enabled=false
    ports:
      - 127.0.0.1:8081:8080
    depends_on:
      init: {condition: service_completed_successfully}

  spark-worker:
    <<: *cdclog
    command: [spark-class, org.apache.spark.deploy.worker.Worker, "spark://spark-master:7077"]
    environment:
      <<: *s3-client
      SPARK_WORKER_CORES: ${SPARK_WORKER_CORES:-2}
      SPARK_WORKER_MEMORY: ${SPARK_WORKER_MEMORY:-2g}
      SPARK_WORKER_DIR: /data/spark
      # Each application leaves a copy of its jars.
      SPARK_WORKER_OPTS: -Dspark.worker.cleanup.enabled=true -Dspark.worker.cleanup.appDataTtl=3600
    volumes:
      - *landing
    deploy:
      replicas: 2
    depends_on:
      - spark-master

  api-server:
    <<: *airflow
    command: [airflow, api-server]
    volumes:
      - airflow:/data/airflow
      - warehouse:/data/warehouse:ro
    ports:
      - 127.0.0.1:8080:8080
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/api/v2/monitor/health')"]
      interval: 10s
      start_period: 2m

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    volumes:
      - airflow:/data/airflow

  # Runs the tasks, and so the Spark drivers. It is the only service that is given the catalog.
  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    environment:
      <<: *airflow-environment
      CATALOG_URI: jdbc:postgresql://postgres:5432/catalog
      CATALOG_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - airflow:/data/airflow
      - ivy:/data/ivy
      - warehouse:/data/warehouse
      - *landing
    depends_on:
      api-server: {condition: service_healthy}
      spark-master: {condition: service_started}

volumes:
  airflow:
  ivy:
  postgres:
  s3:
  warehouse:
