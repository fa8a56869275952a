# An image for Spark on Kubernetes; docs/kubernetes.md says how to use it.
# The base must have the cluster's version of Spark, and Python 3.11 or later.
ARG BASE=docker.io/apache/spark:4.3.0-python3
FROM $BASE
ARG EXTRAS=s3,hub

USER root
ENV PATH=/opt/bpe-spark/environment/bin:$PATH PYTHONPATH=/opt/spark/python
COPY pyproject.toml README.md /tmp/source/
COPY bpe_spark /tmp/source/bpe_spark
# pip's PySpark is removed, so that only the base's is ever imported.
RUN pip="$(command -v pip3) --no-cache-dir --python /opt/bpe-spark/environment" \
    && python3 -m venv --without-pip /opt/bpe-spark/environment \
    && $pip install "/tmp/source[$EXTRAS]" \
    && $pip uninstall --yes pyspark \
    && bpe-spark compile \
    && rm -rf /tmp/source
COPY jobs /opt/bpe-spark/jobs
USER spark
