"""Packaging. The tests run on the lock in requirements/, and on the lower bounds here.

light/setup.py makes the distribution without TensorFlow from `SHARED`, `LIGHT` and `EXTRAS`.
"""

from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
SHARED = {
    "version": "0.2.0",
    "long_description": (ROOT / "README.md").read_text(encoding="utf-8"),
    "long_description_content_type": "text/markdown",
    "python_requires": ">=3.11",
    "packages": find_packages(ROOT, include=["mixture_agents*", "multi_component*", "gin_configs"]),
    "package_data": {"gin_configs": ["*.gin"], "mixture_agents.data": ["example/*"]},
    "entry_points": {
        "console_scripts": [
            "mixture-train=mixture_agents.bin.train:main",
            "mixture-eval=mixture_agents.bin.evaluate:main",
            "mixture-predict=mixture_agents.bin.predict:main",
            "mixture-play=mixture_agents.bin.play:main",
            "mixture-export=mixture_agents.bin.export:main",
            "mixture-serve=mixture_agents.bin.serve:main",
            "mixture-report=mixture_agents.bin.report:main",
        ]
    },
}
LIGHT = [
    "absl-py>=1.4",
    "cityhash>=0.4.7",  # Its module `farmhash` gives TensorFlow's hashes.
    "duckdb>=1.4.4",
    "filelock>=3.12",
    "flatbuffers>=23.5.26",
    "gin-config>=0.5",
    "lightgbm>=4.4",  # 4.3 fails with NumPy 2.
    "matplotlib>=3.10",  # Earlier ones drop a legend label that starts with _.
    "numpy>=1.26",
    "python-calamine>=0.11,<0.13",  # A later one will stop reading merged cells by default.
    "threadpoolctl>=3.5",  # Earlier ones do not find the BLAS of NumPy 2.
    "tqdm>=4.66",
]
EXTRAS = {
    "serve": ["aiohttp>=3.10", "prometheus-client>=0.20"],
    "postgres": ["psycopg[binary]>=3.2.1,<4"],  # The last that TF-Agents' pin allows is 3.2.1.
    "test": [
        "hypothesis",
        "pandas",
        "polars",
        "pyarrow",
        "pytest",
        "pytest-mock",
        "pytest-xdist",
        "xlsxwriter",
    ],
}

if __name__ == "__main__":
    setup(
        name="mixture-agents",
        description="TF-Agents agents made of parts: bandit mixtures and scheduled components.",
        install_requires=[
            *LIGHT,
            "tf-agents==0.19.0",
            "tensorflow>=2.15.1,<2.22",
            "tf-keras>=2.15,<2.22",  # Left open, it pulls in an untested TensorFlow.
            "tensorflow-probability>=0.23,<0.24",
            "numpy<2.3",  # 2.4 breaks TF-Agents' categorical projection.
            # The newest releases that accept TF-Agents' typing-extensions pin: spares pip a search.
            "grpcio>=1.49.1,<=1.74.0",
            "optree>=0.11,<=0.15.0",
            "gymnasium>=1.1,<1.4",
            "ml-dtypes>=0.3.1,<0.6",  # TensorFlow imports it, and 0.7 takes a second to load.
            "scipy>=1.11.3",
            "tensorboard>=2.15",
        ],
        extras_require={
            **EXTRAS,
            "mujoco": ["mujoco>=3.1", "imageio>=2.28.1"],
            "games": ["open-spiel>=1.6", "pettingzoo>=1.27"],
            "export": ["onnx>=1.15", "onnxruntime>=1.17", "tf2onnx>=1.17"],
            "minari": ["minari>=0.5.3", "h5py>=3.10", "pillow>=10.1"],
            "ray": ["ray>=2.61,<2.62"],  # harness/loopback.py relies on two private names.
            "video": ["imageio>=2.28.1", "imageio-ffmpeg>=0.5"],
            "benchmarks": ["pandas", "vowpalwabbit"],
            "test": [*EXTRAS["test"], "optuna", "vowpalwabbit"],
        },
        **SHARED,
    )
