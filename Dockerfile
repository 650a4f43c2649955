# docker build --target broker -t warren .
# docker build --target operator -t warren-operator .
ARG BUILDER_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

# To package binaries built elsewhere, pass --build-context builder=DIR, with DIR/out laid out as below.
FROM ${BUILDER_IMAGE} AS builder
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked --bin warren --bin warrenctl --bin warren-operator \
    && mkdir -p /out/data /out/aliases \
    && for name in ctl -diagnostics -queues -streams -plugins; do ln -s warrenctl "/out/aliases/rabbitmq$name"; done \
    && cp target/release/warren target/release/warrenctl target/release/warren-operator /out/

FROM ${RUNTIME_IMAGE} AS operator
LABEL org.opencontainers.image.title="warren-operator" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=builder /out/warren-operator /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/warren-operator"]

FROM ${RUNTIME_IMAGE} AS broker
LABEL org.opencontainers.image.title="warren" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=builder /out/warren /out/warrenctl /usr/local/bin/
COPY --from=builder /out/aliases/ /usr/local/bin/
# A new named volume takes the owner of its mount point.
COPY --from=builder --chown=65532:65532 /out/data /var/lib/warren
COPY --from=builder --chown=65532:65532 /out/data /var/lib/rabbitmq
COPY --from=builder --chown=65532:65532 /out/data /var/lib/rabbitmq/mnesia
# These are only defaults, so that a rabbitmq.conf can still choose ports.
ENV WARREN_VOLUME_ROOT=/var/lib \
    WARREN_LISTEN_HOST=0.0.0.0
EXPOSE 5551 5552 5671 5672 15671 15672 15691 15692 25672
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/warren"]
CMD ["serve"]
