# An example: this image has not been built. From the project's root:
#
#   docker build -f configs/deploy/Dockerfile -t voxlet:0.2.0 .
#   docker run --gpus all -p 127.0.0.1:8080:8080 -v voxlet:/data voxlet:0.2.0
#
# The image holds ONNX Runtime and the CUDA libraries, and the first start puts the models in /data.
# The host needs only NVIDIA's driver and container toolkit. `--build-arg EXTRAS=cpu` makes a small
# image with no CUDA; `cuda13` needs driver 580 or newer.

FROM rust:1.95-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-venv \
    && python3 -m venv /opt/build
WORKDIR /source
COPY . .
RUN /opt/build/bin/pip wheel --no-deps --wheel-dir /wheels .

FROM debian:bookworm-slim
# espeak-ng, which Piper needs, is under the GPL. Leave it out if you serve no Piper voice.
# Add ffmpeg to take uploads in AC-3, MPEG-TS, AVI, WMA and the other formats that need it.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates espeak-ng python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data voxlet \
    && python3 -m venv /opt/voxlet
ARG EXTRAS=cuda12
RUN --mount=from=build,source=/wheels,target=/wheels \
    /opt/voxlet/bin/pip install --no-cache-dir "$(echo /wheels/*.whl)[$EXTRAS]"
USER 10001
ENV PATH=/opt/voxlet/bin:$PATH \
    VOXLET_HOME=/data VOXLET_LISTEN=0.0.0.0:8080 VOXLET_LOG_FORMAT=json \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /data
EXPOSE 8080
# As process 1, voxlet would not be ended by a SIGTERM that comes while it loads.
ENTRYPOINT ["tini", "--", "voxlet"]
CMD ["serve"]
