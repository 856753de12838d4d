# Outboard itself, for deploy/kubernetes. Build it from the repository's top folder:
#
#   docker build --tag outboard --file docker/server.Dockerfile .
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package outboard-cli

FROM debian:trixie-slim
# git and ssh fetch and push agents' repositories; ssh refuses a user that has no name.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates git openssh-client tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 65532 --user-group --create-home --home-dir /var/lib/outboard outboard
COPY --from=build /source/target/release/outboard /usr/local/bin/
USER 65532:65532
ENV OUTBOARD_DATA_DIR=/var/lib/outboard/data
EXPOSE 7700
# tini reaps the helpers that a stopped git leaves.
ENTRYPOINT ["tini", "--", "outboard"]
CMD ["serve", "--listen", "0.0.0.0:7700"]
