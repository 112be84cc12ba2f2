"""Where the files that ship with the package lie: the Snakefile, the job script, profiles and environments."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has them within the package, and a checkout around it.
HOME = _PACKAGE / "_bundle" if (_PACKAGE / "_bundle").is_dir() else _PACKAGE.parent.parent
