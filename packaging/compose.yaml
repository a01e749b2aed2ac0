# One broker on SeaweedFS, for trying things out: docker compose --file packaging/compose.yaml up
#
# Clients on the host use 127.0.0.1:9092, and those in this project's containers alluvion:19092.
# The console is at http://127.0.0.1:9644. Nobody logs in, so ports are published only on loopback.
name: alluvion

services:
  store:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -dir=/data, -ip=store, -ip.bind=0.0.0.0, -volume.max=0, -master.volumeSizeLimitMB=256]
    environment:
      AWS_ACCESS_KEY_ID: alluvion
      AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:-only-for-trying}
    volumes: [seaweedfs:/data]
    # It also makes the bucket, at the first start.
    healthcheck:
      test:
        - CMD-SHELL
        - echo s3.bucket.list | weed shell -master=store:9333 | grep -q records ||
          { echo s3.bucket.create -name records | weed shell -master=store:9333; false; }
      interval: 5s
      start_period: 1m

  alluvion:
    build: { context: .., dockerfile: packaging/Dockerfile }
    depends_on:
      store: { condition: service_healthy }
    environment:
      ALLUVION_STORE: s3://records/alluvion
      ALLUVION_LISTEN: HOST://0.0.0.0:9092,CONTAINERS://0.0.0.0:19092
      ALLUVION_ADVERTISE: HOST://127.0.0.1:9092,CONTAINERS://alluvion:19092
      ALLUVION_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT
      ALLUVION_ALLOW_ANONYMOUS: "true"
      ALLUVION_ADMIN_LISTEN: 0.0.0.0:9644
      AWS_ENDPOINT: http://store:8333
      AWS_ALLOW_HTTP: "true"
      AWS_REGION: us-east-1
      AWS_ACCESS_KEY_ID: alluvion
      AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:-only-for-trying}
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9644:9644"]
    volumes: [broker:/var/lib/alluvion]
    healthcheck:
      test: [CMD, alluvion, cluster, health]
      interval: 5s
      start_period: 1m
    stop_grace_period: 45s

volumes:
  seaweedfs:
  broker:
