"""Packages and the C kernel. The rest of the metadata is in pyproject.toml."""

from glob import glob

from setuptools import Extension, find_packages, setup

# These top-level folders install under `shardmill.`, since their bare names are common in
# users' own projects. The symlinks in shardmill/ give a checkout the same import paths.
MAPPED = {"shardmill.pipelines": "pipelines", "shardmill.transforms": "transforms"}

setup(
    packages=sorted({*find_packages(include=["shardmill", "shardmill.*"]), *MAPPED}),
    package_dir=MAPPED,
    package_data={
        "shardmill": ["py.typed", "*.pyi"],
        "shardmill.codec": ["*.pyi", "kernel/*"],
        "shardmill.inspection.pages": ["page.*"],
    },
    include_package_data=False,
    ext_modules=[
        Extension(
            "shardmill.codec._kernel",
            sources=sorted(glob("shardmill/codec/kernel/*.c")),
            depends=sorted(glob("shardmill/codec/kernel/*.h")),
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            extra_compile_args=["-std=c11", "-O3", "-fvisibility=hidden"],
            py_limited_api=True,
            optional=True,  # Without a compiler, the reference codec does the work.
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
