"""DICOM pixels as a viewer shows them. No other field of the file is kept."""

from collections.abc import Callable
from typing import IO

import numpy as np
from PIL import Image

from cbir.errors import ImageError, import_extra
from cbir.images.tone import from_array, to_bytes


def read_dicom(file: IO[bytes], check_size: Callable[[int, int], None]) -> Image.Image:
    """Decode the first frame, through the modality and window tables."""
    pydicom = import_extra("pydicom", "dicom", "DICOM")
    file.seek(0)
    dataset = pydicom.dcmread(file)
    if "Rows" not in dataset:
        raise ImageError("this DICOM file holds no picture")
    check_size(dataset.Columns, dataset.Rows)
    values = pydicom.pixels.pixel_array(dataset, index=0)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values = pydicom.pixels.apply_color_lut(values, dataset)
    if values.ndim == 3:
        return from_array(values)
    values = pydicom.pixels.apply_modality_lut(values, dataset)
    if dataset.get("VOILUTSequence") or dataset.get("WindowWidth"):
        # The table's output range depends on the bit depth; its two ends are black and white.
        values = np.append(values, [-(2**30), 2**30])
        shown = pydicom.pixels.apply_voi_lut(
            values.astype(int) if dataset.get("VOILUTSequence") else values, dataset
        )
        shown = shown.astype(np.float64) - shown.min()
        values = (shown / max(shown.max(), 1))[:-2].reshape(dataset.Rows, dataset.Columns)
    grey = to_bytes(values)
    return Image.fromarray(255 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey)
