# Outboard itself, for deploy/. Build it in the repository's top folder, or in that of a release's archive:
#
#   docker build --tag outboard --file docker/server.Dockerfile .
#
# An archive has the binary already, so there `--build-arg BUILDER=debian:trixie-slim` saves pulling Rust.
ARG BUILDER=rust:1.95-trixie
FROM ${BUILDER} AS build
WORKDIR /source
COPY . .
RUN if [ -f Cargo.toml ]; then \
      cargo build --release --locked --package outboard-cli && mv target/release/outboard . && rm -r target; \
    fi

FROM debian:trixie-slim
# git, git-lfs and ssh work on agents' repositories; ssh refuses a user that has no name.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates git git-lfs openssh-client tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 65532 --user-group --create-home --home-dir /var/lib/outboard outboard
COPY --from=build /source/outboard /usr/local/bin/
COPY --from=build /source/LICENSE* /usr/share/doc/outboard/
USER 65532:65532
ENV OUTBOARD_DATA_DIR=/var/lib/outboard/data
EXPOSE 7700
# tini reaps the helpers that a stopped git leaves.
ENTRYPOINT ["tini", "--", "outboard"]
CMD ["serve", "--listen", "0.0.0.0:7700"]
