"""Finds and unpacks the stored runs."""

import tarfile
from pathlib import Path

from multi_component.harness.run_directory import FORMAT_VERSION

BASIC = ("table", "log", "sac", "self_play")
MORE = ("kernel", "items", "mbpo", "pets", "dqn", "recurrent", "curiosity")
SINCE = {"bandit": 2}  # Kinds that earlier formats lack. They are stored with MORE.
NEWER = ("catalogue", "served", "portfolio")  # Since format 3.
BANDITS = ("default", "young", "stock", "ranked")  # Since format 3, with a "service".
UNUSUAL = ("neural", "exp3", "converted", "shop", "one_by_one", "halfway")  # Since format 3.
LATEST = ("live", "late", "labelled")  # Since format 4. They are stored with BANDITS.
VERSIONS = range(1, FORMAT_VERSION + 1)
# Format 4 changed bandits alone, so it has only BANDITS, UNUSUAL and LATEST.
WITH_ALL_KINDS = [version for version in VERSIONS if version != 4]


def path_of(version, kind):
    suffix = "" if kind in BASIC else "_newer" if kind in NEWER else "_more"
    suffix = "_bandits" if kind in (*BANDITS, *LATEST, "ruled", "service") else suffix
    suffix = "_unusual" if kind in UNUSUAL else suffix
    return Path(__file__).with_name(f"format_{version}{suffix}.tar.xz")


def dump_of(schema_version):
    """A service's PostgreSQL database, as SQL."""
    return Path(__file__).with_name(f"postgres_{schema_version}.sql.xz")


def unpack(version, kind, folder):
    """Puts the run in `folder / kind`, beside the files that it reads."""
    with tarfile.open(path_of(version, kind)) as archive:
        archive.extractall(folder, filter="data")
    return Path(folder, kind)
