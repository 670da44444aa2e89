# Untested: it has not been built. It installs the .deb that `make package` makes, which is tested.
FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN make package

FROM debian:bookworm-slim
COPY --from=build /src/target/package/*.deb /tmp/
RUN useradd --system --uid 10001 --user-group --home-dir /var/lib/wakeline wakeline \
 && apt-get update \
 && apt-get install -y --no-install-recommends /tmp/*.deb \
 && chmod 755 /etc/wakeline \
 && rm -rf /tmp/*.deb /var/lib/apt/lists/*
USER 10001
VOLUME /var/lib/wakeline
EXPOSE 8686
ENTRYPOINT ["wakeline"]
CMD ["run", "--config", "/etc/wakeline/wakeline.toml"]
