# Airflow with two Celery workers, a Spark standalone cluster, state in PostgreSQL, a REST catalog and S3.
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
  AIRFLOW_HOME: /data/airflow
  AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SECRET_KEY:?run python3 deploy/make_env.py}
  AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run python3 deploy/make_env.py}
  AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run python3 deploy/make_env.py}@redis:6379/0
  AIRFLOW__CELERY__WORKER_CONCURRENCY: "1"
  AIRFLOW__CORE__AUTH_MANAGER: airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager
  AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
  AIRFLOW__CORE__DAGS_FOLDER: /opt/cdclog/dags
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
  AIRFLOW__CORE__EXECUTOR: CeleryExecutor
  AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run python3 deploy/make_env.py}
  AIRFLOW__CORE__LOAD_EXAMPLES: "false"
  AIRFLOW__CORE__PLUGINS_FOLDER: /opt/cdclog/plugins
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://cdclog:${POSTGRES_PASSWORD:?run python3 deploy/make_env.py}@postgres:5432/airflow
  # How long a dead worker's task waits for its retry. The default is five minutes.
  AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: "90"
  AIRFLOW_CONN_SPARK_DEFAULT: '{"conn_type": "spark", "host": "spark://spark-master:7077"}'
  # For deploy/cdclog.toml.
  CDCLOG_CONFIG: /opt/cdclog/deploy/cdclog.toml
  CDCLOG_DATA: /data
  CDCLOG_LANDING: /data/landing
  CDCLOG_LEASE: 60s
  CDCLOG_CATALOG_URI: http://catalog:8181
  CDCLOG_SPARK_MASTER: spark://spark-master:7077

x-state: &state
  CDCLOG_STATE: postgresql://cdclog_state:${STATE_PASSWORD:?run python3 deploy/make_env.py}@postgres:5432/cdclog

# For scylla:// inputs. With no value, each is taken from the shell or from .env, and stays unset if it is not there.
x-cluster: &cluster
  CDCLOG_CLUSTER_CA_FILE:
  CDCLOG_CLUSTER_CERT_FILE:
  CDCLOG_CLUSTER_CONFIDENCE_WINDOW:
  CDCLOG_CLUSTER_CONSISTENCY:
  CDCLOG_CLUSTER_DATACENTER:
  CDCLOG_CLUSTER_HOSTS:
  CDCLOG_CLUSTER_IGNORE_MSB:
  CDCLOG_CLUSTER_KEY_FILE:
  CDCLOG_CLUSTER_KEY_PASSWORD:
  CDCLOG_CLUSTER_OVERLAP:
  CDCLOG_CLUSTER_PAGE_SIZE:
  CDCLOG_CLUSTER_PASSWORD:
  CDCLOG_CLUSTER_PORT:
  CDCLOG_CLUSTER_RATE_LIMIT:
  CDCLOG_CLUSTER_RETRIES:
  CDCLOG_CLUSTER_SERVER_NAME:
  CDCLOG_CLUSTER_TASKS:
  CDCLOG_CLUSTER_TIMEOUT:
  CDCLOG_CLUSTER_TLS:
  CDCLOG_CLUSTER_USERNAME:

x-cdclog: &cdclog
  image: cdclog
  pull_policy: never
  init: true
  restart: unless-stopped
  depends_on:
    init: {condition: service_completed_successfully}

# Runs the tasks, and so the Spark drivers.
x-worker: &worker
  <<: *cdclog
  command: [airflow, celery, worker]
  environment:
    <<: [*airflow-environment, *s3-client, *state, *cluster]
  depends_on:
    api-server: {condition: service_healthy}
    catalog: {condition: service_started}
    redis: {condition: service_started}
    spark-master: {condition: service_started}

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
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=cdclog, --dbname=airflow]
      interval: 5s
      retries: 30

  redis:
    image: redis:8.8
    restart: unless-stopped
    user: redis
    # The password goes through standard input, to stay off the command line.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        bind 0.0.0.0
        port 6379
        requirepass $$REDIS_PASSWORD
        END
    environment:
      REDIS_PASSWORD: ${REDIS_PASSWORD}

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
    ports:
      - 127.0.0.1:8333:8333

  catalog:
    image: apache/iceberg-rest-fixture:1.11.0
    restart: unless-stopped
    environment:
      <<: *s3-client
      CATALOG_IO__IMPL: org.apache.iceberg.aws.s3.S3FileIO
      CATALOG_S3_ENDPOINT: http://s3:8333
      CATALOG_S3_PATH__STYLE__ACCESS: "true"
      CATALOG_URI: jdbc:sqlite:/home/iceberg/catalog.db
      CATALOG_WAREHOUSE: s3://cdclog/warehouse/tables
    volumes:
      - catalog:/home/iceberg

  # Builds the image, which is why the services that use it wait for this one.
  init:
    image: cdclog
    build: .
    command: [python, /opt/cdclog/deploy/init.py]
    environment:
      <<: [*airflow-environment, *s3-client, *state]
      AIRFLOW_ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?run python3 deploy/make_env.py}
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
    <<: *cdclog
    command: [airflow, api-server]
    environment:
      <<: [*airflow-environment, *s3-client]
    ports:
      - 127.0.0.1:8080:8080
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/api/v2/monitor/health')"]
      interval: 10s
      start_period: 2m

  dag-processor:
    <<: *cdclog
    command: [airflow, dag-processor]
    environment: *airflow-environment

  scheduler:
    <<: *cdclog
    command: [airflow, scheduler]
    environment: *airflow-environment
    depends_on:
      api-server: {condition: service_healthy}
      redis: {condition: service_started}

  # Each worker's volume holds its task logs and Spark's jars. The API server fetches the logs by host name.
  worker-1:
    <<: *worker
    hostname: worker-1
    volumes:
      - worker-1:/data
      - *landing

  worker-2:
    <<: *worker
    hostname: worker-2
    volumes:
      - worker-2:/data
      - *landing

volumes:
  catalog:
  postgres:
  s3:
  worker-1:
  worker-2:
