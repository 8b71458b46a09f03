# Build it in your project's root: docker build --tag my-tests --file Dockerfile .
FROM rust:1.95-bookworm AS build
RUN cargo install --locked chaintape

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs /etc/ssl/certs
COPY --from=build /usr/local/cargo/bin/chaintape /usr/local/bin/chaintape
WORKDIR /project
COPY . .
USER 65534:65534
ENTRYPOINT ["chaintape"]
