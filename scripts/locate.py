"""Make `import shardmix` find this checkout's or this wheel's own copy, whatever else is installed."""

import importlib.util
import sys
from pathlib import Path

root = Path(__file__).resolve().parent.parent
package = root / "workflow/shardmix" if (root / "workflow/shardmix").is_dir() else root.parent

if "shardmix" not in sys.modules:
    spec = importlib.util.spec_from_file_location("shardmix", package / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["shardmix"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["shardmix"])
