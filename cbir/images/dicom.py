"""DICOM pixels as a viewer shows them. No other field of the file is kept."""

from collections.abc import Callable
from typing import IO, Any

import numpy as np
from PIL import Image

from cbir.errors import ImageError, MissingExtraError, import_extra
from cbir.images.tone import from_array, to_bytes
from etree.jit import Array


def read_dicom(file: IO[bytes], check_size: Callable[[int, int], None]) -> Image.Image:
    """Decode the first frame, through the modality and window tables."""
    pydicom = import_extra("pydicom", "dicom", "DICOM")
    file.seek(0)
    dataset = pydicom.dcmread(file, force=True)
    if "Rows" not in dataset:
        raise ImageError("this DICOM file holds no picture")
    check_size(dataset.Columns, dataset.Rows)
    if not dataset.file_meta.get("TransferSyntaxUID"):  # With no header, the pixels are not compressed.
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    _check_decoder(pydicom, dataset)
    image = _shown(pydicom, pydicom.pixels.pixel_array(dataset, index=0), dataset)
    image.info["is_volume"] = int(dataset.get("NumberOfFrames") or 1) > 1
    return image


def _shown(pydicom: Any, values: Array, dataset: Any) -> Image.Image:
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values = pydicom.pixels.apply_color_lut(values, dataset)
    if values.ndim == 3:
        return from_array(values)
    modality = _for_first_frame(dataset, "PixelValueTransformationSequence")
    if modality.get("ModalityLUTSequence") or _has(modality, "RescaleSlope", "RescaleIntercept"):
        values = pydicom.pixels.apply_modality_lut(values, modality)
    grey = _windowed(pydicom, values, _for_first_frame(dataset, "FrameVOILUTSequence"))
    # A MONOCHROME1 radiograph says INVERSE too, and means the same one inversion.
    inverted = (
        dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    )
    return Image.fromarray(255 - grey if inverted else grey)


def _check_decoder(pydicom: Any, dataset: Any) -> None:
    """Name a missing plugin as an extra, so that the file is tried again once it is installed."""
    syntax = dataset.file_meta.TransferSyntaxUID
    decoder = pydicom.pixels.get_decoder(syntax)
    beyond_pillow = syntax == pydicom.uid.JPEGExtended12Bit and dataset.BitsStored > 8
    if not decoder.is_available or (beyond_pillow and "pylibjpeg" not in decoder.available_plugins):
        raise MissingExtraError(
            f'DICOM in {syntax.name} needs a pydicom plugin; run: pip install "pylibjpeg[libjpeg,openjpeg]"'
        )


def _has(fields: Any, *names: str) -> bool:
    """Say whether all these numbers are given: a field can be present and empty."""
    return all(fields.get(name) is not None for name in names)


def _for_first_frame(dataset: Any, sequence: str) -> Any:
    """Return the fields that an enhanced file keeps in this sequence, and any other at its top."""
    for name in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if (groups := dataset.get(name)) and (items := groups[0].get(sequence)):
            items[0].file_meta = dataset.file_meta  # For the byte order of a table.
            return items[0]
    return dataset


def _windowed(pydicom: Any, values: Array, fields: Any) -> Array:
    """Bring values to eight bits through the first table or window, if there is one."""
    if tables := fields.get("VOILUTSequence"):
        length, first, _ = tables[0].LUTDescriptor
        # pydicom indexes a table in the type of its entries, and wraps round where it should clip.
        tables[0].LUTDescriptor = [length, first, 16]
        table = pydicom.pixels.apply_voi_lut(first + np.arange(length or 2**16), fields)
        shades = to_bytes((table - table.min()) / max(np.ptp(table), 1))
        return shades.take(values.astype(int) - first, mode="clip")
    if not _has(fields, "WindowCenter", "WindowWidth") or (width := np.ravel(fields.WindowWidth)[0]) <= 0:
        return to_bytes(values)
    window = pydicom.Dataset()  # pydicom's output spans the depth that the dataset claims.
    window.PhotometricInterpretation, window.BitsStored, window.PixelRepresentation = "MONOCHROME2", 8, 0
    window.WindowCenter, window.WindowWidth = fields.WindowCenter, fields.WindowWidth
    window.VOILUTFunction = fields.get("VOILUTFunction") or "LINEAR"
    if width < 1 and window.VOILUTFunction == "LINEAR":  # Not allowed, yet usual for small real values.
        window.VOILUTFunction = "LINEAR_EXACT"
    return np.rint(pydicom.pixels.apply_voi_lut(values, window)).astype(np.uint8)
