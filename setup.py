"""Packaging that depends on the environment; the rest is in pyproject.toml."""

import os

from setuptools import find_packages, setup

# Both builds install into the folder `mxnet`, so a user has one or the other.
FLAVORS = {"cpu": "mxnet", "cu112": "mxnet-cu112"}
flavor = os.environ.get("MXREPRO_FLAVOR") or "cpu"
if flavor not in FLAVORS:
    raise SystemExit(f"MXREPRO_FLAVOR is {flavor!r}; give {' or '.join(FLAVORS)}")

# With these, the GPU build needs only NVIDIA's driver. RTX 40 cards need NVRTC 11.8.
CUDA_LIBRARIES = [
    "nvidia-cublas-cu11==11.11.3.6",
    "nvidia-cuda-nvrtc-cu11==11.8.89",
    "nvidia-cuda-runtime-cu11==11.8.89",
    "nvidia-cudnn-cu11==8.9.6.50",
    "nvidia-cufft-cu11==10.9.0.58",
    "nvidia-curand-cu11==10.3.0.86",
    "nvidia-cusolver-cu11==11.4.1.48",
    "nvidia-nccl-cu11==2.21.5",
    "nvidia-nvtx-cu11==11.8.86",
]

# MXNet needs NumPy 1, which ends at Python 3.12. OpenCV 4.12 needs NumPy 2.
WITH_MXNET = [
    f"{FLAVORS[flavor]}==1.9.1",
    *(CUDA_LIBRARIES if flavor == "cu112" else []),
    "gluoncv==0.10.5.post0",
    "opencv-python>=4.8,<4.12",
]

REQUIREMENTS = [
    *(f"{package}; python_version < '3.13'" for package in WITH_MXNET),
    # With NumPy 1.23, a user's own `import mxnet` works before mxrepro is imported too.
    "numpy>=1.23.5,<1.24; python_version < '3.12'",
    "numpy>=1.26,<2; python_version == '3.12'",
    "setuptools>=69; python_version == '3.12'",  # It supplies distutils, which MXNet imports.
    "numpy>=2.1; python_version >= '3.13'",
    "opencv-python>=4.10.0.84; python_version >= '3.13'",
    "easydict>=1.13",
    "filelock>=3.12",
    "huggingface_hub>=0.23",
    "Jinja2>=3.1",
    "joblib>=1.3",
    "lxml>=5",
    "matplotlib>=3.7",
    "numba>=0.59; python_version < '3.13'",
    "numba>=0.68; python_version >= '3.13'",  # Some earlier ones allow a NumPy that breaks them.
    "onnx>=1.16",
    "onnxruntime>=1.20",
    "pillow>=10.3",
    "pycocotools>=2.0.7",
    "PyYAML>=6",
    "safetensors>=0.4",
    "scipy>=1.11",
    "shapely>=2",
    "tensorboardX>=2.6",
    "threadpoolctl>=3.1",
    "tqdm>=4.66",
]

setup(
    packages=[*find_packages("lib"), "mxrepro.experiments"],
    package_dir={"": "lib", "mxrepro.experiments": "experiments"},
    package_data={
        "": ["*.yaml", "py.typed"],
        "mxrepro.experiments": ["*/cfgs/*.yaml", "*/lists/*.txt", "*/trained/*"],
        "mxrepro.report": ["templates/*"],
    },
    install_requires=REQUIREMENTS,
)
