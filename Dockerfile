FROM python:3.14-slim-trixie AS build

# PyPI's torch for Linux brings several gigabytes of CUDA libraries.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG EXTRAS=postgres,parquet,s3

WORKDIR /source
COPY constraints.txt ./
# That index may lack the pinned versions of torch's dependencies, so they come with the rest.
RUN python -m venv /opt/likelens \
    && /opt/likelens/bin/pip install --no-cache-dir --constraint constraints.txt \
        --no-deps --index-url "$TORCH_INDEX" torch
COPY pyproject.toml README.md LICENSE ./
COPY app app
RUN /opt/likelens/bin/pip install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]"

FROM python:3.14-slim-trixie

RUN useradd --uid 10001 --user-group --create-home likelens \
    && install --directory --owner 10001 --group 10001 /models /index_data
COPY --from=build /opt/likelens /opt/likelens
COPY --chmod=644 deploy/healthcheck.py /opt/likelens/healthcheck.py

ENV PATH=/opt/likelens/bin:$PATH \
    HF_HOME=/models/huggingface \
    LIKELENS_MODELS=/models \
    LIKELENS_DATA=/index_data \
    LIKELENS_HOST=0.0.0.0 \
    LIKELENS_PORT=8000

USER 10001:10001
WORKDIR /home/likelens
VOLUME ["/models", "/index_data"]
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=2m CMD ["python", "/opt/likelens/healthcheck.py"]
ENTRYPOINT ["likelens"]
CMD ["serve"]
