# Any image with Rust, a C compiler and a static C library.
ARG BUILDER=rust:1.95-slim-bookworm

FROM ${BUILDER} AS source
# Only the last step of a build gets these flags, so the libraries are the same as in any other build.
ENV LINK_FLAGS="-C target-feature=+crt-static -C strip=debuginfo"
ENV CARGO_TARGET_DIR=/target
WORKDIR /source
COPY . .
# Cargo goes by modification times, and its cache may be newer than the source of another branch.
RUN touch src/lib.rs load/src/*.rs

FROM source AS build
# `dev` builds in a fraction of the time, and runs several times slower.
ARG PROFILE=release
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/target,sharing=locked \
    for bin in wakegate wakegate-init; do \
      cargo rustc --locked --profile "$PROFILE" --package wakegate --bin $bin -- $LINK_FLAGS && \
      install -D -t /out/bin "/target/$(echo "$PROFILE" | sed 's/^dev$/debug/')/$bin" || exit; \
    done

FROM source AS build-optimized
RUN command -v h2load && command -v nginx && command -v wrk || \
    { apt-get update && apt-get install -y --no-install-recommends nghttp2-client nginx-light wrk; }
RUN ! command -v rustup || rustup component add llvm-tools
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/target,sharing=locked \
    release/licenses /out/bin/licenses && load/pgo /out/bin

FROM source AS build-load
ARG PROFILE=release
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/target,sharing=locked \
    cargo rustc --locked --profile "$PROFILE" --package wakegate-load --bin wakegate-load -- $LINK_FLAGS && \
    install -D -t /out/bin "/target/$(echo "$PROFILE" | sed 's/^dev$/debug/')/wakegate-load"

# The load harness's sample backend: build it with --target load.
FROM scratch AS load
COPY --from=build-load /out/bin/ /source/LICENSE /
USER 65532:65532
ENTRYPOINT ["/wakegate-load"]

FROM scratch AS runtime
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
EXPOSE 8080 9090
ENTRYPOINT ["/wakegate"]
CMD ["serve"]

# The image of releases, which runs faster: build it with --target optimized, on two cores or more.
FROM runtime AS optimized
COPY --from=build-optimized /out/bin/ /source/LICENSE /

FROM runtime
COPY --from=build /out/bin/ /source/LICENSE /
