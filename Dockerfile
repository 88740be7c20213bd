# The runtime image must have a glibc at least as new as the builder's.
ARG BUILD_IMAGE=rust:1.95-trixie
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian13:nonroot

FROM ${BUILD_IMAGE} AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
COPY benches benches
COPY src src
RUN cargo build --release --locked --bin nodeclass-keeper

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="nodeclass-keeper" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY LICENSE /usr/share/doc/nodeclass-keeper/LICENSE
COPY --from=build /build/target/release/nodeclass-keeper /usr/local/bin/nodeclass-keeper
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/nodeclass-keeper"]
CMD ["run"]
