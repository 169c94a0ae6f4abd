"""A Flex Template's launcher runs a file, not a module."""

import logging

from shardmill.pipelines.flex_template import main

logging.basicConfig(level=logging.INFO)
main()
