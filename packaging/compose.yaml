# One broker on MinIO, for trying things out: docker compose --file packaging/compose.yaml up
#
# Clients on the host use 127.0.0.1:9092, and those in this project's containers alluvion:19092.
# The console is at http://127.0.0.1:9644. Nobody logs in, so ports are published only on loopback.
name: alluvion

services:
  minio:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    # A folder that is there at the start becomes a bucket.
    entrypoint: [sh, -c, mkdir -p /data/records && exec minio server /data]
    environment:
      MINIO_ROOT_USER: alluvion
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:-only-for-trying}
      MINIO_UPDATE: "off"
    volumes: [bucket:/data]

  alluvion:
    build: { context: .., dockerfile: packaging/Dockerfile }
    # The broker waits for a store that is still starting.
    depends_on: [minio]
    environment:
      ALLUVION_STORE: s3://records/alluvion
      ALLUVION_LISTEN: HOST://0.0.0.0:9092,CONTAINERS://0.0.0.0:19092
      ALLUVION_ADVERTISE: HOST://127.0.0.1:9092,CONTAINERS://alluvion:19092
      ALLUVION_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT
      ALLUVION_ALLOW_ANONYMOUS: "true"
      ALLUVION_ADMIN_LISTEN: 0.0.0.0:9644
      AWS_ENDPOINT: http://minio:9000
      AWS_ALLOW_HTTP: "true"
      AWS_REGION: us-east-1
      AWS_ACCESS_KEY_ID: alluvion
      AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:-only-for-trying}
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9644:9644"]
    volumes: [data:/var/lib/alluvion]
    healthcheck:
      test: [CMD, alluvion, cluster, health]
      interval: 5s
      start_period: 1m
    stop_grace_period: 45s

volumes:
  bucket:
  data:
