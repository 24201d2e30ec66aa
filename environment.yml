# The whole stack, with detectron2 and MongoDB. From the clone:
#   micromamba create -f environment.yml && micromamba activate earcurate && pip install --no-deps -e .
# For a GPU, replace `cpu*` by `cuda*`.
name: earcurate
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=*=cpu*
  - mongodb
  - charset-normalizer
  - dask-core
  - dask-jobqueue
  - distributed
  - filelock
  - fsspec
  - huggingface_hub
  - hypothesis
  - imagecodecs
  - jinja2
  - joblib
  - matplotlib-base
  - onnx
  - onnxruntime
  - onnxscript
  - pandas
  - pillow
  - pip
  - psutil
  - py-opencv
  - pyarrow
  - pycocotools
  - pydantic
  - pytest
  - rich
  - s3fs
  - safetensors
  - scikit-image
  - scikit-learn
  - tensorboard
  - threadpoolctl
  - tifffile
  - timm
  - torchvision
  - pip:
      - av>=19  # conda-forge's build of it conflicts with detectron2's
      - pillow-heif  # not on conda-forge for this Python
