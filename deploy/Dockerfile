# From the repository's root: docker build -f deploy/Dockerfile -t afterimage .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo install --locked --path . --features cluster --root /out && strip /out/bin/afterimage

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/afterimage /usr/local/bin/
RUN install -d -o 65532 -g 65532 /var/lib/afterimage
USER 65532:65532
WORKDIR /var/lib/afterimage
ENTRYPOINT ["afterimage"]
CMD ["demo", "--once"]
