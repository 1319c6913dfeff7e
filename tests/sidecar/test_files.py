import os
import stat
import tempfile
from pathlib import Path

import pytest

from evalrun.sidecar.client import OutputLimit
from tests.sidecar.rig import MIB, needs_root


async def test_files_come_back_as_written(box):
    for contents in (os.urandom(20 * MIB + 1), b"\xc3\x28", b""):
        await box.write("new folder/file", contents)
        assert (box.work / "new folder/file").read_bytes() == contents
        assert await box.read("new folder/file") == contents
    await box.write("text", "✨\r\n")
    assert await box.read(box.work / "text", text=True) == "✨\r\n".encode()


async def test_file_errors_are_the_systems_own_and_never_a_hang(box):
    await box.sh("mkfifo fifo; mkdir folder; echo 12345 >six")
    for call, error in [
        (box.read("missing"), FileNotFoundError),
        (box.read("folder"), IsADirectoryError),
        (box.write("folder", "x"), IsADirectoryError),
        (box.write("six/file", "x"), NotADirectoryError),
        (box.read("fifo"), OSError),
        (box.write("fifo", "x"), OSError),
        (box.read("/dev/zero"), OSError),
        (box.write("/dev/full", bytes(MIB)), OSError),
    ]:
        with pytest.raises(error) as caught:
            await call
        assert type(caught.value) is error
        assert caught.value.filename
    for file in ("six", "/proc/self/status"):  # The second claims to be empty.
        with pytest.raises(OutputLimit, match="5 bytes"):
            await box.read(file, limit=5)


@needs_root
async def test_files_are_opened_with_the_users_rights(box):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        await box.sh(f"cd {folder}; chmod 777 .; echo secret >private; chmod 600 private; ln -s private link")
        for call in (box.read(folder / "link", user="nobody"), box.write(folder / "private", "x", user="nobody")):
            with pytest.raises(PermissionError):
                await call
        await box.write(folder / "made/file", "x", user="nobody")
        assert (folder / "made").owner() == (folder / "made/file").owner() == "nobody"
        assert await box.read(folder / "link") == b"secret\n"


async def test_mounts_are_filled_before_start_with_modes_and_links(held, tmp_path):
    source, large = tmp_path / "source", os.urandom(9 * MIB)
    (source / "deep/empty").mkdir(parents=True)
    (source / "deep/large").write_bytes(large)
    (source / "blank").touch(0o500)
    (source / "link").symlink_to("/nowhere")
    await held.client.fill_mount(0, source)
    await held.client.fill_mount(1, source / "deep/large")

    folder = tmp_path / "mounts/0"
    assert (folder / "deep/large").read_bytes() == (tmp_path / "mounts/1").read_bytes() == large
    assert (folder / "deep/empty").is_dir()
    assert stat.S_IMODE((folder / "blank").stat().st_mode) == 0o500
    assert (folder / "link").readlink() == Path("/nowhere")
    with pytest.raises(FileNotFoundError):
        await held.client.fill_mount(2, source / "missing")
    await held.start()
    with pytest.raises(ValueError, match="has started"):
        await held.client.fill_mount(0, source)
