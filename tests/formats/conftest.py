import json

import pytest


@pytest.fixture
def save(tmp_path):
    """Writes text, bytes or JSON under the test's folder, and returns the path."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
