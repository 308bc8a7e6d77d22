"""`rigkit analyze --out` replaces no file, repeats no record and stores no patient's name."""

import hashlib
import json
import random
import shutil
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import rigkit
from ct_scans import write_series
from runners import run_cli


class Shift(rigkit.Analyzer):
    """Its only finding is an image, so nothing but the file distinguishes two results."""

    class Settings(rigkit.Settings):
        offset: int = 0

    inputs = {"image": rigkit.Input(rigkit.Image)}

    def analyze(self, image):
        return {"mask": image + self.settings.offset}


class Invert(Shift):
    def analyze(self, image):
        return {"mask": 255 - image}


def write_image(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.new("L", (4, 4), value).save(path)
    return str(path)


def read_pixel(path):
    with PIL.Image.open(path) as image:
        return image.getpixel((0, 0))


def read_records(directory="out"):
    return [json.loads(line) for line in Path(directory, "findings.jsonl").read_text().splitlines()]


def read_stored_masks(directory="out"):
    """Return the input, the mask's name and the mask's value of each record."""
    names = [(record["input"], Path(record["mask"]).name) for record in read_records(directory)]
    return [(source, name, read_pixel(Path(directory, name))) for source, name in names]


def read_tree(directory="out"):
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}


def analyze(inputs, analyzer=Shift, out="out", **settings):
    return list(rigkit.analyze(analyzer, inputs, settings=settings, out=out, workers=1))


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(rigkit.InputError("no licence"), rigkit.InputError), (OSError("no licence"), rigkit.Fault)],
)
def test_failed_check_closes_the_analyzer_before_any_input(error, expected_type):
    calls = []

    class Unlicensed(Shift):
        def open(self):
            calls.append("open")

        def check(self):
            raise error

        def analyze(self, image):
            calls.append("analyze")

        def close(self):
            calls.append("close")

    with pytest.raises(expected_type, match="no licence"):
        analyze(write_image("slice.png", 1), Unlicensed)
    assert calls == ["open", "close"]


def test_inputs_of_one_name_keep_their_own_files_across_commands():
    sources = [write_image(name, value) for value, name in enumerate(["a/slice.png", "b/slice.png", "c/SLICE.png"])]
    results = analyze(sources[:1]) + analyze(sources[1:])
    names = ["slice_mask.png", "slice-2_mask.png", "SLICE-3_mask.png"]
    assert read_stored_masks() == list(zip(sources, names, range(3), strict=True))
    assert results == read_records()
    assert results[0]["input_id"] == hashlib.sha256(Path(sources[0]).read_bytes()).hexdigest()[:12]
    tree = read_tree()
    assert analyze(sources[::-1] * 2) == results[::-1] * 2
    assert read_tree() == tree


def test_changed_content_settings_or_analyzer_adds_a_result():
    analyze(write_image("slice.png", 10))
    analyze("slice.png", offset=5)
    analyze("slice.png", Invert)
    analyze(write_image("slice.png", 20))
    assert [value for _, _, value in read_stored_masks()] == [10, 15, 245, 20]
    assert len({record["analysis_id"] for record in read_records()}) == 3


def test_input_is_recognised_from_another_working_directory(monkeypatch, tmp_path):
    analyze([write_image("a/slice.png", 1), write_image("b/slice.png", 1)])
    tree = read_tree(tmp_path / "out")
    assert len(read_records()) == 2
    assert analyze(tmp_path / "b/slice.png")[0]["mask"] == "out/slice-2_mask.png"
    monkeypatch.chdir("b")
    assert analyze("slice.png", out="../out")[0]["mask"] == "../out/slice-2_mask.png"
    assert read_tree(tmp_path / "out") == tree


def test_users_files_and_inputs_are_kept():
    write_image("images/a.png", 1)
    write_image("images/a_mask.png", 2)
    Path("images/A-2_MASK.PNG").mkdir()
    Path("images/a-3_mask.png").symlink_to("missing.png")
    original_tree = read_tree("images")
    for _ in range(2):
        analyze("images", Invert, out="images")
        expected = [("images/a.png", "a-4_mask.png", 254), ("images/a_mask.png", "a_mask_mask.png", 253)]
        assert read_stored_masks("images") == expected
    assert read_tree("images").items() > original_tree.items()


def test_edited_result_is_kept_and_deleted_result_is_restored():
    analyze(write_image("a/slice.png", 1))
    Path("out/slice_mask.png").unlink()
    analyze(write_image("b/slice.png", 2))
    assert not Path("out/slice_mask.png").exists()
    write_image("out/slice-2_mask.png", 99)
    for _ in range(2):
        analyze(["a/slice.png", "b/slice.png"])
        assert [value for _, _, value in read_stored_masks()] == [1, 99, 2]


def test_records_of_version_0_1_0_are_kept_and_not_repeated():
    # That version gave both inputs one mask, which held the second's result.
    lines = [f'{{"input": "{name}/slice.png", "mask": "out/slice_mask.png"}}\n' for name in "ab"]
    write_image("out/slice_mask.png", 2)
    Path("out/findings.jsonl").write_text("".join(lines))
    results = analyze([write_image("a/slice.png", 1), write_image("b/slice.png", 2)])
    assert [result["mask"] for result in results] == ["out/slice-2_mask.png", "out/slice_mask.png"]
    assert Path("out/findings.jsonl").read_text() == "".join([*lines, json.dumps(results[0]), "\n"])
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("out").iterdir()} == {0o600}


@pytest.mark.parametrize("content", ['{"finding": "mine"}\n', "notes", "[1]\n"])
def test_foreign_findings_file_is_refused(content):
    Path("findings.jsonl").write_text(content)
    with pytest.raises(rigkit.InputError, match="not a record of `rigkit analyze`"):
        analyze(write_image("slice.png", 1), out=".")
    assert Path("findings.jsonl").read_text() == content


def test_findings_file_truncated_at_any_byte_is_completed():
    sources = [write_image(f"{value}/slice.png", value) for value in range(2)]
    analyze(sources)
    findings_path = Path("out/findings.jsonl")
    tree = read_tree()
    content = tree[findings_path]
    for length in [0, 1, content.index(b"\n"), *random.Random(0).sample(range(len(content) - 1), 20)]:
        findings_path.write_bytes(content[:length])
        analyze(sources)
        assert read_tree() == tree


def test_command_killed_while_it_writes_leaves_no_incomplete_result():
    Path("crash.py").write_text(
        "import os, rigkit\n"
        "class Crash(rigkit.Analyzer):\n"
        "    inputs = {'image': rigkit.Input(rigkit.Image)}\n"
        "    def analyze(self, image):\n"
        "        return {'mask': rigkit.Attachment('.png', lambda path: (path.touch(), os.kill(os.getpid(), 9)))}\n"
    )
    arguments = ["analyze", "crash", write_image("slice.png", 1), "--plugin", "crash.py", "--out", "out"]
    run_cli(*arguments, code=-signal.SIGKILL)
    assert [path.name for path in Path("out").glob("[!.]*")] == ["findings.jsonl"]
    analyze("slice.png")
    assert sorted(map(str, read_tree())) == ["out/findings.jsonl", "out/slice_mask.png"]


def test_concurrent_commands_store_each_result_once():
    sources = [write_image(f"{value}/slice.png", value) for value in range(20)]
    orders = [random.Random(seed).sample(sources, len(sources)) for seed in range(4)]
    with ThreadPoolExecutor(len(orders)) as executor:
        results = [result for results in executor.map(analyze, orders) for result in results]
    assert all(result["input"] == sources[read_pixel(result["mask"])] for result in results)
    assert sorted(value for _, _, value in read_stored_masks()) == list(range(20))
    assert len(read_tree()) == 21


def test_nested_files_are_private_in_a_directory_that_others_can_read():
    def write_directory(path):
        (path / "inner").mkdir(parents=True)
        (path / "inner/data").write_text("patient")

    class Nested(Shift):
        def analyze(self, image):
            return {"overlays": rigkit.Attachment("", write_directory)}

    source = write_image("out/slice.png", 1)
    Path("out").chmod(0o755)
    assert analyze(source, Nested) == analyze(source, Nested) == read_records()
    modes = {str(path): stat.S_IMODE(path.stat().st_mode) for path in read_tree() if str(path) != source}
    assert sorted(modes.values()) == [0o600, 0o600, 0o700, 0o700]
    assert stat.S_IMODE(Path("out").stat().st_mode) == 0o755


def test_attachment_with_a_data_file_is_never_renamed_onto_other_data():
    class Header(Shift):
        def analyze(self, image):
            def write_header(path):
                path.with_suffix(".raw").write_bytes(image.tobytes())
                path.write_text(path.with_suffix(".raw").name)

            return {"volume": rigkit.Attachment(".mhd", write_header)}

    first, second = analyze([write_image("a/slice.png", 1), write_image("b/slice.png", 2)], Header)
    assert Path("out", Path(first["volume"]).read_text()).read_bytes() == bytes([1] * 16)
    assert "slice_volume.raw cannot be renamed" in second["error"]


def test_dicom_directory_names_are_not_stored():
    image = np.full((32, 32), -100.0)
    image[8:24, 8:24] = 60
    settings = {"boxes": [[6, 6, 26, 26]], "slice": 0}
    write_series("Doe_Jane/scan", [image] * 2, [0, 2])
    files = write_series("Roe.John", [image] * 2, [0, 2])
    Path("Doe_Empty").mkdir()
    Path("Roe_Empty").mkdir()
    sources = ["Doe_Jane/scan", "Roe.John", str(files[0]), "Roe.John#7", "Doe_Empty", "Roe_Empty", "Doe_Typo"]
    results = analyze(sources, "ct.segment", **settings)
    assert [result["input"] for result in results] == sources
    assert ["error" in result for result in results] == [False] * 3 + [True] * 4
    assert [record["input_id"] for record in read_records()] == [result["input_id"] for result in results]
    assert len({result["input_id"] for result in results}) == len(sources)
    assert Path(results[0]["mask"]).name.startswith(f"input-{results[0]['input_id']}_")
    tree = read_tree()
    assert "Doe" not in f"{list(tree)}{read_records()}"
    assert "Roe" not in f"{list(tree)}{read_records()}"

    shutil.move("Doe_Jane", "renamed")
    assert analyze("renamed", "ct.segment", **settings)[0]["mask"] == results[0]["mask"]
    assert read_tree() == tree
    inside = [analyze("renamed", "ct.segment", out=out, **settings)[0] for out in ("renamed/out", "renamed", "renamed")]
    assert {result["input_id"] for result in inside} == {results[0]["input_id"]}
    assert len(read_records("renamed")) == 1
