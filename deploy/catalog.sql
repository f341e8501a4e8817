-- Iceberg's catalog, beside Airflow's database.
CREATE DATABASE catalog;
