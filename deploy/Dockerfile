# One image for the controller, agents and commands. From the repository's root:
#
#   docker build --file deploy/Dockerfile --tag reins .

FROM nvidia/cuda:13.0.2-devel-ubuntu24.04 AS build
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
WORKDIR /source
# A layer of its own, since the torch wheel is gigabytes.
COPY scripts/install-deps.sh scripts/
RUN scripts/install-deps.sh build torch
COPY . .
RUN make install PREFIX=/opt/reins CMAKE_FLAGS=-DREINS_BUILD_TESTS=OFF

# The installation brings every library but the driver's, which NVIDIA's container runtime adds.
FROM ubuntu:24.04
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive \
       apt-get install --yes --no-install-recommends bubblewrap ca-certificates python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home reins
# An empty environment, for what your reward functions and the trackers' clients need.
RUN python3 -m venv /opt/reins/venv
COPY --from=build /opt/reins /opt/reins
ENV PATH=/opt/reins/bin:/opt/reins/venv/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /home/reins
# As process 1, tini passes on SIGTERM and reaps orphans.
ENTRYPOINT ["tini", "--", "reins"]
CMD ["--help"]
