# One image for Airflow and Spark, as the driver and the executors need the same Python and the same cdclog.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/cdclog
COPY . .
RUN pip install --no-cache-dir --constraint requirements.lock ".[compose,postgres,scylla]"

# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --create-home --uid 50000 cdclog \
    && install --directory --owner cdclog /data
USER cdclog
WORKDIR /data
