"""Labelled CT in each format, the split by patient, scoring against pycocotools, and training."""

import contextlib
import io
import json
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import rigkit
from ct_scans import write_labelled
from plugin_commands import invoke_command
from rigkit_plugins import ct
from rigkit_plugins.ct import fitting, scoring, training
from rigkit_plugins.ct.detector import Detector
from rigkit_plugins.ct.example import Detection, Region
from rigkit_plugins.ct.labels import read_labelled_slices
from rigkit_plugins.ct.patients import split_by_patient

TINY = {"pretrained": False, "steps": 2, "batch": 2, "crop": 64, "pixel": 4, "rois": 8}


def get_label_error(directory, hold_out="0.2"):
    with pytest.raises(rigkit.InputError) as caught:
        split_by_patient(read_labelled_slices([Path(directory)]), hold_out, 0)
    return str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize(("label_format", "label"), [("masks", "lesion"), ("voc", "cyst"), ("coco", "cyst")])
def test_every_format_gives_the_same_boxes_and_no_patient_is_on_both_sides(label_format, label):
    boxes = write_labelled("data", label_format)
    examples = read_labelled_slices([Path("data")])
    assert [[region.box for region in example.regions] for example in examples] == list(boxes.values())
    assert {region.label for example in examples for region in example.regions} == {label}
    kept, held = ([example.patient for example in subset] for subset in split_by_patient(examples, "0.3", 0))
    assert (len(kept), len(held), set(kept) & set(held)) == (4, 2, set())


def test_patients_come_from_a_table_as_spreadsheets_save_it_and_are_never_guessed():
    for name in write_labelled("data", "masks", 2):
        for directory in ("images", "masks"):
            Path(f"data/{directory}/{name}.png").rename(f"data/{directory}/img_{name[-1]}.png")
    assert "patients.csv" in get_label_error("data")
    rows = "".join(f"IMG_{n}.PNG;{'AaBb'[n]}\r\n" for n in range(4))
    Path("data/Patients.csv").write_text(f"Our cases\r\n\r\nFile;Patient\r\n{rows}", encoding="utf-8-sig")
    assert [example.patient for example in read_labelled_slices([Path("data")])] == list("aabb")
    assert 'not "c"' in get_label_error("data", "a,c")
    Path("data/Patients.csv").write_text("file,patient\nimg_0,a\n")
    assert "no row for img_1.png" in get_label_error("data")


def test_masks_may_be_volumes_palettes_or_black_and_white():
    for directory in ("v/imagesTr", "v/labelsTr", "p/images", "p/masks"):
        Path(directory).mkdir(parents=True)
    mask = np.zeros((20, 30, 3), np.uint8)
    mask[2:18, 2:28, 1] = 1
    mask[4:9, 10:16, 1] = 2
    nibabel.Nifti1Image(np.where(mask, 90, -100).astype(np.int16), np.eye(4)).to_filename("v/imagesTr/a.nii.gz")
    nibabel.Nifti1Image(mask, np.eye(4)).to_filename("v/labelsTr/a.nii.gz")
    _, labelled = read_labelled_slices([Path("v")])
    assert (labelled.regions[0].box, labelled.liver.sum()) == ((11, 14, 16, 20), 16 * 26)
    PIL.Image.new("L", (30, 20)).save("p/images/a.jpg")
    palette = PIL.Image.fromarray(mask[..., 1])
    palette.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    for image in (palette, PIL.Image.fromarray((mask[..., 1] == 2) * np.uint8(255)).convert("RGB")):
        image.save("p/masks/a.png")
        assert [region[:2] for region in read_labelled_slices([Path("p")])[0].regions] == [("lesion", (10, 4, 16, 9))]
    PIL.Image.fromarray(mask[..., 1] * 2).save("p/masks/a.png")
    assert "holds the value 4" in get_label_error("p")


def test_mask_stored_in_another_axis_order_is_aligned_with_its_scan():
    for directory in ("data/images", "data/masks"):
        Path(directory).mkdir(parents=True)
    mask = np.zeros((20, 30, 3), np.uint8)
    mask[4:9, 10:16, 0] = 1
    affine = np.diag([-1, -1, 3, 1])
    nibabel.Nifti1Image(np.where(mask, 90, -100).astype(np.int16), affine).to_filename("data/images/a.nii")
    nibabel.Nifti1Image(mask, affine).as_reoriented([[2, -1], [0, -1], [1, -1]]).to_filename("data/masks/a.nii")
    (example,) = read_labelled_slices([Path("data")])
    assert (example.regions[0].box, example.image[12, 6] > 0) == ((4, 10, 9, 16), True)


def test_spellings_of_a_patient_that_look_identical_are_one_patient():
    spellings = ["M\xfcller A", "M\xfcller\xa0A", "Mu\u0308ller  A\u200b"]
    rows = [
        f"{name}.png,{patient}" for name, patient in zip(write_labelled("data", "masks", 3, 1), spellings, strict=True)
    ]
    Path("data/patients.csv").write_text("\n".join(["file,patient", *rows]), encoding="utf-8")
    assert {example.patient for example in read_labelled_slices([Path("data")])} == {"m\xfcller a"}


def test_bad_labels_are_refused_with_the_file_and_cause():
    write_labelled("data", "voc", 1, 1)
    file = Path("data/Annotations/p0_z0.xml")
    valid_text = file.read_text()
    for old, new, cause in (
        ("<xmin>", "<xmin>x", "not a number"),
        ("<xmin>", "<xmin>99", "inverted"),
        ("</xmax>", "e999</xmax>", "NaN or infinite"),
        ("</annotation>", "", "not XML"),
        ("Cyst", "", "no class"),
        ("<xmin>", "<xmin>1</xmin><xmin>", "given twice"),
        ("<annotation>", "<annotation><size><width>500</width><height>500</height></size>", "is not that"),
    ):
        file.write_text(valid_text.replace(old, new))
        assert "p0_z0.xml" in get_label_error("data")
        assert cause in get_label_error("data")
    file.unlink()
    assert "holds no labels" in get_label_error("data")
    write_labelled("coco", "coco", 1, 2)
    file = Path("coco/Annotations/instances.json")
    valid_text = file.read_text()
    for old, new, cause in (
        ('"name"', '"name": "a", "name"', '"name" is given twice'),
        ('"id": 1', '"id": 0', "one id"),
    ):
        file.write_text(valid_text.replace(old, new))
        assert cause in get_label_error("coco")


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_matches_pycocotools(seed):
    rng = np.random.default_rng(seed)
    slices = []
    truth = []
    detections = []
    for image in range(30):
        slices.append(([], []))
        for _ in range(rng.integers(6)):
            box = np.array([*rng.uniform(0, 50, 2), *rng.uniform(6, 25, 2)])
            label = int(rng.integers(2))
            ids = {"image_id": image, "category_id": label}
            truth.append(ids | {"id": len(truth) + 1, "bbox": box.tolist(), "area": box[2] * box[3], "iscrowd": 0})
            slices[-1][0].append(Region(str(label), (*box[:2], *box[:2] + box[2:])))
            for _ in range(rng.integers(3)):
                noisy_box = np.abs(box + rng.normal(0, 2, 4))
                score = rng.random()
                detections.append(ids | {"bbox": noisy_box.tolist(), "score": score})
                slices[-1][1].append(Detection(str(label), score, (*noisy_box[:2], *noisy_box[:2] + noisy_box[2:])))
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {"info": {}, "annotations": truth, "categories": [{"id": 0}, {"id": 1}]}
        coco.dataset["images"] = [{"id": n} for n in range(30)]
        coco.createIndex()
        reference = COCOeval(coco, coco.loadRes(detections), "bbox")
        vars(reference.params).update(iouThrs=np.array([0.5]), areaRng=[[100, 1e9]], areaRngLbl=["all"], maxDets=[100])
        reference.evaluate()
        reference.accumulate()
    rankings = [scoring.match_detections(slices, label) for label in "01"]
    assert [ranking.compute_average_precision() for ranking in rankings] == pytest.approx(
        reference.eval["precision"][0, :, :, 0, 0].mean(0)
    )
    assert 0.1 < scoring.compute_mean_ap(rankings) < 0.9


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["vgg16", "resnet101"])
@pytest.mark.extended
def test_papers_backbones_train_and_predict(backbone):
    write_labelled("data", "coco", 2, 1)
    options = {"profile": "paper", "settings": TINY | {"steps": 1}, "backbone": backbone, "hold_out": "0"}
    trained = training.train(["data"], **options)
    settings = {"model": str(trained.model), "min_score": 0, "liver": False}
    (result,) = rigkit.analyze("ct.lesions", "data/images/p0_z0.png", settings=settings)
    assert {lesion["label"] for lesion in result["lesions"]} == {"cyst"}
    assert "recall has not been measured" in result["notice"]
    for file in trained.model.parent.glob("*.safetensors"):
        file.unlink()  # Half a gigabyte.


@pytest.mark.slow
@pytest.mark.extended
def test_interrupted_training_ends_with_the_same_weights(monkeypatch):
    write_labelled("data", "masks", 2, 1)
    options = {"settings": TINY | {"steps": 4, "cysts": 0.5}, "hold_out": "0"}
    whole = training.train(["data"], out="whole", **options)
    rate = fitting._compute_learning_rate
    monkeypatch.setattr(fitting, "_CHECKPOINT_INTERVAL", 2)
    monkeypatch.setattr(fitting, "_compute_learning_rate", lambda config, step: rate(config, step) / (step != 3))
    with pytest.raises(ZeroDivisionError):
        training.train(["data"], out="halves", **options)
    monkeypatch.setattr(fitting, "_compute_learning_rate", lambda config, step: rate(config, step) / (step >= 2))
    assert training.train(["data"], out="halves", **options).model.read_bytes() == whole.model.read_bytes()
    with pytest.raises(rigkit.InputError, match=r"another training: its settings\.steps is 4, not 2"):
        training.train(["data"], out="halves", settings=TINY | {"cysts": 0.5}, hold_out="0")


@pytest.mark.slow
@pytest.mark.extended
def test_commands_teach_the_shipped_detector_a_new_class_and_score_it():
    write_labelled("data", "voc", 4, 3, side=384)
    settings = [word for setting in ("steps=24", "batch=2", "crop=96", "rate=0.0005") for word in ("--set", setting)]
    options = "--from", "shipped", "--hold-out", "p0,p1", "--about", "<b>"
    stdout = invoke_command(ct, "train ct", "data", *options, *settings)
    assert "On 6 slices of 2 patient(s) that it was not trained on" in stdout
    assert Detector.load(Path("runs/train-ct")).card.classes == ["cyst"]
    options = "--model", "runs/train-ct", "--workers", 1, "--json", "--out", "out"
    results = json.loads(invoke_command(ct, "evaluate ct", "data", *options))
    (scores,) = results["sets"]["labelled slices"]["detection"].values()
    assert scores["classes"]["cyst"]["ap"] > 0.5
    assert list(scores["patients"]) == ["p0", "p1", "p2", "p3"]
    assert "(&lt;b&gt;)" in Path("out/report.html").read_text()
    assert [Path(name).stat().st_mode & 0o077 for name in ("runs/train-ct", "out")] == [0, 0]
