# One image for the Flex Template's launcher and for the workers. Build it from the top of the checkout:
#   docker build --file configs/dataflow/Dockerfile --tag IMAGE .
FROM apache/beam_python3.11_sdk:2.78.0

COPY --from=gcr.io/dataflow-templates-base/python311-template-launcher-base \
    /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

WORKDIR /opt/shardmill
COPY setup.py pyproject.toml README.md MANIFEST.in ./
COPY pipelines pipelines
COPY transforms transforms
COPY shardmill shardmill
COPY configs/dataflow/launch.py /opt/launch.py
RUN pip install --no-cache-dir '.[dataflow]'

WORKDIR /opt
# The install succeeds without the kernel, and every job would then be slow.
RUN rm -r /opt/shardmill && python -c 'import shardmill.codec.native'

ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/launch.py
