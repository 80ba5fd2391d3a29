# docs/install.md says how to run this image.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY scripts/require scripts/
RUN scripts/require libclang
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    make dist && mkdir /dist && tar -xzf target/dist/halfmoon-*.tar.gz -C /dist --strip-components 1

FROM alpine:3.22
# hadolint ignore=DL3018
RUN apk add --no-cache curl \
    && addgroup -S -g 10911 halfmoon \
    && adduser -S -u 10911 -G halfmoon halfmoon \
    && install -d -o halfmoon -g halfmoon -m 700 /var/lib/halfmoon
COPY --from=build /dist/halfmoon /usr/local/bin/
COPY --from=build /dist/LICENSE /dist/THIRD-PARTY-LICENSES /usr/share/licenses/halfmoon/

USER 10911:10911
WORKDIR /var/lib/halfmoon
VOLUME /var/lib/halfmoon
# On this address the broker does not start until it has a user.
ENV HALFMOON_LISTEN=0.0.0.0 HALFMOON_DATA_DIR=/var/lib/halfmoon
EXPOSE 9876 10911 8081 9877

# The port always takes TLS, and may take nothing else.
HEALTHCHECK --interval=10s --timeout=5s --start-period=2m \
    CMD curl --fail --silent --show-error --insecure "https://127.0.0.1:${HALFMOON_HTTP_PORT:-9877}/healthz"
ENTRYPOINT ["halfmoon"]
CMD ["serve"]
