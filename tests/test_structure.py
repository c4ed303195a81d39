"""What the import linter cannot see: a vendor's runtime or file that is named by a string."""

import ast
from pathlib import Path

import truebox
from truebox.targets import own_targets

SOURCE = Path(truebox.__file__).parent
MAY_NAME_THEM = {
    "formats/saved.py",  # below the targets, it tells model files from results by their suffix
    "kit/script.py",  # it stands alone, on the device
}


def test_only_the_targets_name_a_vendor_s_runtime_or_files():
    words = {word for target in own_targets() if target.accelerator for word in (target.name, *target.suffixes)}
    naming = {
        path.relative_to(SOURCE).as_posix()
        for path in SOURCE.rglob("*.py")
        if not path.is_relative_to(SOURCE / "targets")
        and any(
            isinstance(node, ast.Constant) and node.value in words for node in ast.walk(ast.parse(path.read_bytes()))
        )
    }
    assert naming == MAY_NAME_THEM
