# One image for the controller, agents and commands. From the repository's root:
#
#   docker build --file deploy/Dockerfile --tag reins .

FROM nvidia/cuda:13.0.2-devel-ubuntu24.04 AS build
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
ENV REINS_DEPS=/opt/reins
WORKDIR /source
# A layer of its own, since the torch wheel is gigabytes.
COPY scripts/install-deps.sh scripts/
RUN scripts/install-deps.sh build torch
COPY . .
RUN make build CMAKE_FLAGS=-DREINS_BUILD_TESTS=OFF
# The packages that hold the system libraries which the programs load.
RUN ldd build/bin/reins build/bin/reins-worker | awk '$3 ~ "^/(usr/)?lib/" { print "*/" $1 }' \
    | xargs dpkg --search | cut -d: -f1 | sort -u > packages.txt

# The wheel brings CUDA's libraries, and NVIDIA's container runtime the driver's.
FROM ubuntu:24.04
COPY --from=build /source/packages.txt /opt/reins/
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive xargs -a /opt/reins/packages.txt \
       apt-get install --yes --no-install-recommends bubblewrap ca-certificates python3 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home reins
COPY --from=build /opt/reins/venv /opt/reins/venv
COPY --from=build /source/build/bin /opt/reins/bin
COPY LICENSE /opt/reins/
COPY configs /opt/reins/configs
COPY examples /opt/reins/examples
ENV PATH=/opt/reins/bin:/opt/reins/venv/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /home/reins
# As process 1, tini passes on SIGTERM and reaps orphans.
ENTRYPOINT ["tini", "--", "reins"]
CMD ["--help"]
