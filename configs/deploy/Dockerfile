# An example: this image has not been built. From the project's root:
#
#   docker build -f configs/deploy/Dockerfile -t voxlet:0.2.0 .
#   docker run --gpus all -p 127.0.0.1:8080:8080 -v voxlet:/data voxlet:0.2.0
#
# The first start puts ONNX Runtime, the CUDA libraries and the models in /data. The host needs only
# NVIDIA's driver and container toolkit.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
# espeak-ng, which Piper needs, is under the GPL. Leave it out if you serve no Piper voice.
# Add ffmpeg to take uploads in AC-3, MPEG-TS, AVI, WMA and the other formats that need it.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates espeak-ng python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data voxlet
COPY --from=build /source/target/release/voxlet /usr/local/bin/
COPY LICENSE NOTICES /usr/share/doc/voxlet/
USER 10001
ENV VOXLET_HOME=/data VOXLET_LISTEN=0.0.0.0:8080 VOXLET_LOG_FORMAT=json \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /data
EXPOSE 8080
# As process 1, voxlet would not be ended by a SIGTERM that comes while it loads.
ENTRYPOINT ["tini", "--", "voxlet"]
CMD ["serve"]
