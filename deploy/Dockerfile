# From the repository's root: docker build --file deploy/Dockerfile --tag ferrymq:0.1.0 .

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends libclang-dev
WORKDIR /src
COPY . .
# The cache keeps RocksDB, which takes longer to compile than all the rest.
RUN --mount=type=cache,target=/root/.cache/ferrymq,sharing=locked \
    --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    make dist-binary

FROM debian:bookworm-slim
# A new volume takes its owner from the directory that it covers.
RUN groupadd --gid 10001 ferrymq \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /var/lib/ferrymq --shell /usr/sbin/nologin ferrymq \
    && install --directory --owner 10001 --group 10001 --mode 750 /var/lib/ferrymq /etc/ferrymq/secrets /etc/ferrymq/metrics
COPY LICENSE /usr/share/doc/ferrymq/LICENSE
COPY deploy/image/ferrymq-ready deploy/image/ferrymq-observer /usr/bin/
COPY --from=build /src/target/dist/ferrymq /usr/bin/ferrymq
# Below the volume's root, which may belong to root.
ENV FERRYMQ_DATA_DIR=/var/lib/ferrymq/node
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/ferrymq
EXPOSE 9876 10909 10911 8081 10912 8180
HEALTHCHECK --interval=5s --timeout=3s --start-period=60s CMD ["ferrymq-ready"]
ENTRYPOINT ["ferrymq"]
CMD ["serve"]
