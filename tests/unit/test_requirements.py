"""Files of pins, as people and tools write them."""

import pytest
from nets import ENVIRONMENT

from shapeguard.core.errors import UsageError
from shapeguard.core.revision import Distribution
from shapeguard.revisions.requirements import read_pins

COMPILED = """\ufeff# Written by a tool
--extra-index-url https://index.example/simple/
-r base.txt
X_Transformers[all] == 1.30.1 \\
    --hash=sha256:00 \\
    --hash=sha256:11
    # via ourlib

old==1 ; python_version < "3"
torch==2.13.0+cpu  # the CPU build
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_comments_hashes_markers_and_included_files_are_read(tmp_path, newline):
    (tmp_path / "base.txt").write_text("einops==0.8.0")
    (tmp_path / "pins.txt").write_text(COMPILED, newline=newline)
    assert read_pins(tmp_path / "pins.txt", ENVIRONMENT, {"https://index.example/simple"}) == (
        Distribution("einops", "0.8.0"),
        Distribution("torch", "2.13.0+cpu"),
        Distribution("x-transformers", "1.30.1", extras=("all",)),
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a==1\n\nb>=2", "line 3, is no pin"),
        (b"a==1.*", "is no pin"),
        (b"-e .", "is no pin"),
        (b"a @ file:///a.whl", "is no pin"),
        (b"a==1\nA==2", "pins a a second time"),
        (b"-i https://other.example\na==1", "names an index that shapeguard would not ask"),
        (b"-r pins.txt", "includes itself"),
        (b"-r absent.txt", "absent.txt is no file"),
        (b"# nothing", "pins no package"),
        ("a==1".encode("utf-16"), "is not UTF-8"),
    ],
)
def test_anything_else_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "pins.txt").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_pins(tmp_path / "pins.txt", ENVIRONMENT, ())
