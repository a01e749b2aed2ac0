# From the repository's root: docker build --file packaging/Dockerfile --tag alluvion .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package alluvion && strip target/release/alluvion

FROM debian:bookworm-slim
# The authorities are for the store's TLS.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/alluvion alluvion \
    && install -d -o alluvion -g alluvion -m 700 /var/lib/alluvion
COPY --from=build /source/target/release/alluvion /usr/local/bin/alluvion
USER 10001:10001
ENV ALLUVION_DATA_DIR=/var/lib/alluvion
VOLUME /var/lib/alluvion
# The broker stays on loopback until it is given listeners, with logins or allow.anonymous.
EXPOSE 9092 9093 9644
ENTRYPOINT ["alluvion"]
CMD ["serve"]
