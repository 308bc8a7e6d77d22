"""Finds each slice's patient, and splits slices by patient."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from rigkit import InputError
from rigkit.kit.csv_tables import read_rows
from rigkit_plugins.ct.example import Example
from rigkit_plugins.ct.names import normalize_name

UNKNOWN_PATIENT = ""
_TABLE_NAMES = ("patients.csv", "slices.csv")


def get_stem(name: str) -> str:
    """Return the normalised `name` without directory or suffix. It may be a Windows path."""
    name = name.replace("\\", "/").rpartition("/")[2]
    return re.sub(r"(\.[a-z][a-z0-9]{1,3})?(\.gz)?$", "", normalize_name(name))


def read_patient_lookup(directory: Path) -> Callable[[Path, bool], str]:
    """Return a function that maps a file to its patient, by the table in `directory` or else by the file's name."""
    tables = [file for name in _TABLE_NAMES for file in directory.iterdir() if file.name.lower() == name]
    patient_by_stem: dict[str, str] = {}
    for line, row in read_rows(tables[0], ("file", "patient")) if tables else ():
        patient = normalize_name(row["patient"])
        if not patient or patient_by_stem.setdefault(get_stem(row["file"]), patient) != patient:
            raise InputError(f'{tables[0]}:{line}: "{row["file"]}" needs one patient.')

    def get_patient(file: Path, is_volume: bool) -> str:
        name = get_stem(file.name)
        if tables and name not in patient_by_stem:
            raise InputError(f"{tables[0]} has no row for {file.name}.")
        # A name with one number, such as img_001, is a slice index and identifies no patient.
        match = re.match(r"(\D*\d+)\D+\d", name)
        return patient_by_stem[name] if tables else name if is_volume else match[1] if match else UNKNOWN_PATIENT

    return get_patient


def split_by_patient(examples: Sequence[Example], hold_out: str, seed: int) -> tuple[list[Example], list[Example]]:
    """Return the training and held-out examples. `hold_out` is a fraction of the patients, or a list of names."""
    patients = sorted({example.patient for example in examples})
    fraction = float(hold_out) if re.fullmatch(r"0|0?\.\d+", hold_out) else None
    if fraction == 0:
        return list(examples), []
    if UNKNOWN_PATIENT in patients:
        raise InputError(
            "The files' names do not say whose slices they are, and one patient's must not be on both sides of the "
            "split.\n  Add patients.csv with the columns file and patient, or use --hold-out 0."
        )
    if fraction is None:
        held_out = {normalize_name(name) for name in hold_out.split(",")}
        if unknown := sorted(held_out - set(patients)):
            raise InputError(
                f'--hold-out is a fraction under 1, or patients such as {patients[0]}: not "{unknown[0]}".'
            )
    else:
        held_out = set(np.random.default_rng(seed).permutation(patients)[: max(round(fraction * len(patients)), 1)])
    if len(held_out) == len(patients):
        raise InputError(f"--hold-out leaves none of the {len(patients)} patient(s) to train on.")
    training_examples = [example for example in examples if example.patient not in held_out]
    return training_examples, [example for example in examples if example.patient in held_out]
