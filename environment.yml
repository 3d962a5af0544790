# The course's environment, for Linux, Windows and macOS: `python run.py` builds .venv/ from it,
# and so does `conda env create -f environment.yml`. run.py reads this file without a YAML library,
# so keep to one `- requirement` a line.
name: devicelab
channels:
  - conda-forge
dependencies:
  - python>=3.11,<3.14  # the ceiling is TensorFlow's: its wheels follow a new Python by months
  - pip>=24
  - pytorch-cpu>=2.7
  - numpy>=2.0
  - matplotlib-base>=3.9
  - jupyterlab>=4.2
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - papermill>=2.6
  - psutil>=6.0
  - threadpoolctl>=3.5
  - pip:
      # conda-forge has no current TensorFlow for Windows, and only pip can choose by platform.
      - tensorflow-cpu>=2.19; platform_machine == "x86_64" or platform_machine == "AMD64"
      - tensorflow>=2.19; platform_machine == "arm64" or platform_machine == "aarch64"
      - ./helpers/ipython_startup
      - ./helpers/libstdcxx_first
      - -e .[course,test]
