"""Users' files: a second sync of a large folder, and how soon bad files are refused."""

import argparse
import io
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.timing import each_timed, header, row, seconds
from harness.processes import DATA, resident_mb, server_process


def bad_files() -> dict[str, bytes]:
    huge = io.BytesIO()
    Image.new("1", (30_000, 30_000)).save(huge, "PNG")
    photo = (DATA / "camera/photo6.jpg").read_bytes()
    return {
        "truncated": photo[: len(photo) // 2],
        "empty": b"",
        "text": b"hello " * 1000,
        "900 megapixels": huge.getvalue(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--model", default="dinov2-small", help="the quickest preset is the hardest case for the ratio")
    arguments = parser.parse_args()
    photos = sorted(DATA.glob("grocery/gallery/*/*"))
    with (
        tempfile.TemporaryDirectory() as scratch,
        server_process(Path(scratch, "data"), model=arguments.model) as server,
    ):
        for number in range(arguments.count):
            path = Path(scratch, f"photos/{number // 500}/{number}.jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(photos[number % len(photos)].read_bytes() + str(number).encode())  # a new file each time
        first, second = (
            seconds(lambda: (server.command("index", Path(scratch, "photos")), server.client.wait_until_idle()))
            for _ in range(2)
        )
        print(
            f"{server.client.info().count} files: first run {first:.0f} s, second {second:.2f} s, {second / first:.1%}"
        )

        header("file", "error", "ms", "server's growth, MB", "/health")
        for name, file in bad_files().items():
            before = resident_mb(server.process.pid)
            [reply], [ms] = each_timed(server.client.index, [file])
            row(
                name,
                reply.failed[0].error.code,
                ms,
                resident_mb(server.process.pid) - before,
                server.client.health().status,
            )


if __name__ == "__main__":
    main()
