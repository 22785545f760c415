import io
import os
import struct
import zlib

import numpy as np
import pytest
import tifffile
from pictures import blobs, encoded
from PIL import Image, ImageCms, ImageOps

from cbir.demo import bundled_photo
from cbir.errors import ImageError, MissingExtraError, UsageError
from cbir.images.load import load
from cbir.images.walk import Exclusions, find_files, images_in

PHOTO = bundled_photo("chelsea.png").reduce(3)
GREY = PHOTO.convert("L")
UNIT = np.asarray(GREY) / 255
T = Image.Transpose


def assert_shows(source, expected, tolerance=4):
    pixels = load(source).pixels
    assert pixels.shape == (expected.height, expected.width, 3)
    assert np.abs(pixels.astype(int) - np.asarray(expected.convert("RGB"))).mean() < tolerance


def tiff(array, **options):
    tifffile.imwrite(file := io.BytesIO(), array, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_every_orientation_comes_out_upright(kind, tmp_path):
    if kind == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    undo = [
        None,
        T.FLIP_LEFT_RIGHT,
        T.ROTATE_180,
        T.FLIP_TOP_BOTTOM,
        T.TRANSPOSE,
        T.ROTATE_90,
        T.TRANSVERSE,
        T.ROTATE_270,
    ]
    for orientation, turn in enumerate(undo, 1):
        exif = Image.Exif()
        exif[0x112] = orientation
        (PHOTO if turn is None else PHOTO.transpose(turn)).save(
            tmp_path / "misnamed.gif", kind, exif=exif.tobytes()
        )
        assert_shows(tmp_path / "misnamed.gif", PHOTO, 5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: encoded(PHOTO.convert("CMYK"), "JPEG"),
        lambda: encoded(PHOTO, "JPEG", progressive=True, exif=b"Exif\0\0rubbish", icc_profile=b"rubbish"),
        lambda: encoded(PHOTO.quantize(), "GIF", save_all=True, append_images=[ImageOps.invert(PHOTO)]),
        lambda: encoded(PHOTO, "MPO", save_all=True, append_images=[ImageOps.invert(PHOTO)]),
        *(lambda kind=kind: encoded(PHOTO, kind) for kind in ("BMP", "PPM", "JPEG2000", "QOI")),
        lambda: tiff(np.asarray(PHOTO).astype("u2") * 257, photometric="rgb"),
        *(
            lambda order=order: tiff(
                np.moveaxis(np.asarray(PHOTO), 2, 0).astype("u2") * 256,
                photometric="rgb",
                planarconfig="separate",
                byteorder=order,
            )
            for order in "<>"
        ),
        lambda: encoded(PHOTO, exif=b"Exif\0\0II*\0"),
        lambda: np.asarray(PHOTO) / 255,
        lambda: np.asarray(PHOTO.convert("RGBA")),
        lambda: PHOTO,
    ],
)
def test_colour_forms(make):
    assert_shows(make(), PHOTO, 5)


@pytest.mark.parametrize(
    "make",
    [
        *(lambda top=top: encoded(Image.fromarray((UNIT * top).astype("u2"))) for top in (1023, 4095, 65535)),
        lambda: tiff((UNIT * 65535).astype("u2"), byteorder=">"),
        lambda: tiff(~(UNIT * 65535).astype("u2"), photometric="miniswhite"),
        lambda: tiff(np.where(np.eye(*UNIT.shape) * (UNIT > 0.7), np.nan, UNIT).astype("f4")),
        lambda: encoded(GREY.convert("LA")),
    ],
)
def test_deep_grey_is_scaled_and_not_clipped(make):
    assert_shows(make(), GREY, 1.5)


def dicom(values, photometric, **fields):
    pydicom = pytest.importorskip("pydicom")
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.PatientName = pydicom.uid.SecondaryCaptureImageStorage, "Private^Name"
    dataset.set_pixel_data(values.astype("u2"), photometric, 12)
    dataset.update(fields)
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def test_dicom_goes_through_its_tables():
    assert_shows(dicom(UNIT * 4095, "MONOCHROME2"), GREY, 1)
    assert_shows(dicom((1 - UNIT) * 4095, "MONOCHROME1"), GREY, 1)
    window = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": 200, "WindowWidth": 400}
    assert_shows(dicom(500 + UNIT * 200, "MONOCHROME2", **window), GREY, 1.5)


def sequence(**fields):
    item = pytest.importorskip("pydicom").Dataset()
    item.update(fields)
    return [item]


def dicom_shades(values, photometric="MONOCHROME2", **fields):
    return load(dicom(np.array([values]), photometric, **fields)).pixels[0, :, 0].tolist()


@pytest.mark.parametrize(
    "fields, shades",
    [
        ({"WindowCenter": [100.5, 9], "WindowWidth": [52, 9]}, [0, 78, 255]),
        ({"WindowCenter": None, "WindowWidth": 50}, [10, 90, 200]),
        ({"RescaleSlope": None, "RescaleIntercept": None}, [10, 90, 200]),
        (
            {"RescaleSlope": 0.001, "RescaleIntercept": 0, "WindowCenter": 0.1, "WindowWidth": 0.1},
            [0, 102, 255],
        ),
        ({"PresentationLUTShape": "INVERSE"}, [245, 165, 55]),
        ({"PresentationLUTShape": "INVERSE", "photometric": "MONOCHROME1"}, [245, 165, 55]),
    ],
)
def test_dicom_display_fields(fields, shades):
    assert dicom_shades([10, 90, 200], **fields) == pytest.approx(shades, abs=0.5)


def test_enhanced_dicom_has_its_tables_in_functional_groups():
    rescale = sequence(RescaleSlope=1, RescaleIntercept=-1000)
    window = sequence(WindowCenter=128, WindowWidth=256)
    assert dicom_shades(
        [900, 1100, 2000],
        SharedFunctionalGroupsSequence=sequence(PixelValueTransformationSequence=rescale),
        PerFrameFunctionalGroupsSequence=sequence(FrameVOILUTSequence=window),
    ) == [0, 100, 255]


@pytest.mark.parametrize("bits", [8, 12])
def test_a_dicom_lookup_table_runs_from_black_to_white(bits):
    ramp = np.rint(np.linspace(0, 2**bits - 1, 1021)).astype("<u2")
    table = sequence(LUTDescriptor=[len(ramp), 0, bits], LUTData=ramp.tobytes())
    assert dicom_shades([40, 400, 800], VOILUTSequence=table) == [10, 100, 200]
    assert dicom_shades([0, 4000], VOILUTSequence=table) == [0, 255]


def test_dicom_needs_no_preamble_or_header():
    whole = dicom(UNIT * 4095, "MONOCHROME2")
    (header_length,) = struct.unpack_from("<I", whole, 140)
    assert_shows(whole[132:], GREY, 1)
    assert_shows(whole[144 + header_length :], GREY, 1)


@pytest.mark.parametrize("syntax", ["JPEGLosslessSV1", "JPEGExtended12Bit"])
def test_compressed_dicom_names_its_plugin(syntax):
    pydicom = pytest.importorskip("pydicom")
    if pydicom.pixels.get_decoder(pydicom.uid.JPEGLosslessSV1).is_available:
        pytest.skip("a plugin is installed")
    dataset = pydicom.dcmread(io.BytesIO(dicom(UNIT, "MONOCHROME2")))
    dataset.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    dataset.PixelData = pydicom.encaps.encapsulate([b"never decoded"])
    dataset.save_as(file := io.BytesIO())
    with pytest.raises(MissingExtraError, match='pip install "pylibjpeg'):
        load(file.getvalue())


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    assert_shows(encoded(Image.merge("RGB", PHOTO.split()[::-1]), icc_profile=swapped), PHOTO, 1)


def test_a_grey_profile_is_applied():
    header = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()[4:128]
    curve = struct.pack(">I4sII4s8x", 1, b"kTRC", 144, 12, b"curv")  # With no points, it is linear.
    linear = struct.pack(">I", 156) + header.replace(b"RGB ", b"GRAY") + curve
    assert load(encoded(Image.new("L", (8, 8), 128), icc_profile=linear)).pixels[0, 0].tolist() == [188] * 3


@pytest.mark.parametrize("top, shown", [(0.4, 102), (1.02, 255), (3.0, 255), (100.0, 100)])
def test_floats_a_little_over_one_are_not_black(top, shown):
    assert load(np.array([[0, top]])).pixels[0, :, 0].tolist() == [0, shown]


def test_clear_margins_are_cropped_and_their_hidden_colours_ignored():
    canvas = blobs(0, (200, 160)).convert("RGBA")
    canvas.putalpha(0)
    canvas.paste(PHOTO, (20, 30))
    assert_shows(encoded(canvas), PHOTO, 0.1)
    assert load(canvas).region == (20, 30, *PHOTO.size) and load(canvas).size == (200, 160)


@pytest.mark.parametrize("colour", ["black", "white"])
def test_shapes_on_a_clear_background_differ(colour):
    shapes = [Image.new("RGBA", (32, 32), colour) for _ in range(2)]
    for shape, cut in zip(shapes, (np.tril, np.triu), strict=True):
        shape.putalpha(Image.fromarray(cut(np.full((32, 32), 255, np.uint8))))
    assert np.abs(load(shapes[0]).pixels.astype(int) - load(shapes[1]).pixels).mean() > 200


def test_a_large_photo_is_shrunk_and_a_box_is_cut_at_full_size():
    large = encoded(PHOTO.resize((3000, 2000)), "JPEG")
    picture = load(large)
    assert picture.size == (3000, 2000) and picture.pixels.shape == (453, 679, 3)
    box = load(large, box=(1000, 500, 400, 300))
    assert box.region == (1000, 500, 400, 300)
    assert_shows(box.pixels, Image.open(io.BytesIO(large)).crop((1000, 500, 1400, 800)), 0.1)
    with pytest.raises(UsageError, match="holds nothing"):
        load(large, box=(3000, 0, 5, 5))


@pytest.mark.parametrize("orientation, size", [(1, (1001, 603)), (6, (603, 1001))])
def test_a_reduced_jpeg_keeps_its_size_and_an_overhanging_box_its_detail(orientation, size):
    exif = Image.Exif()
    exif[0x112] = orientation
    odd = encoded(PHOTO.resize((1001, 603)), "JPEG", exif=exif)
    picture = load(odd, 2000)
    assert picture.size == size and picture.region == (0, 0, *size)
    corner = load(odd, 2000, (size[0] - 40, size[1] - 30, 5000, 5000))
    assert corner.region == (size[0] - 40, size[1] - 30, 40, 30) and corner.pixels.shape == (30, 40, 3)


def test_a_heic_read_from_its_thumbnail_keeps_its_size():
    pytest.importorskip("pillow_heif").register_heif_opener()
    picture = load(encoded(PHOTO.resize((501, 335)), "HEIF", thumbnails=[128]), 2000)
    assert picture.size == (501, 335) and picture.region == (0, 0, 501, 335)


def claiming(width, height):
    content = bytearray(encoded(GREY))
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


@pytest.mark.parametrize(
    "source, words",
    [
        (b"", "empty"),
        (b"<html>404</html>", "known format"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "known format"),
        (encoded(PHOTO, "JPEG")[:2000], "truncated"),
        (Image.open(io.BytesIO(encoded(PHOTO, "JPEG")[:2000])), "truncated"),
        (claiming(20_000, 20_000), "limit"),
        (claiming(99_999, 99_999), "limit"),
        (np.zeros((4, 4, 5)), "height, width"),
    ],
    ids=range(8),
)
def test_bad_images_give_their_reason(source, words):
    with pytest.raises(ImageError, match=words):
        load(source)


def test_embedded_keywords():
    xmp = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><r:Description>
    <d:subject xmlns:d="http://purl.org/dc/elements/1.1/">
    <r:Bag><r:li>café</r:li><r:li>a &amp; b</r:li></r:Bag></d:subject>
    </r:Description></r:RDF></x:xmpmeta>"""
    assert load(encoded(PHOTO, "JPEG", xmp=xmp.encode())).keywords == ("café", "a & b")
    assert load(encoded(PHOTO, "JPEG", xmp=xmp.encode()[:200])).keywords == ()
    for tag_type in ("B", "s"):
        tagged = tiff(np.asarray(PHOTO), extratags=[(700, tag_type, len(xmp.encode()), xmp.encode(), True)])
        assert load(tagged).keywords == ("café", "a & b")
    for encoding in ("utf-8", "cp1252"):
        records = b"".join(
            b"\x1c\2\x19" + struct.pack(">H", len(word)) + word for word in (b"sea", "forêt".encode(encoding))
        )
        block = b"Photoshop 3.0\08BIM\4\4\0\0" + struct.pack(">I", len(records)) + records
        plain = encoded(PHOTO, "JPEG")
        assert load(
            plain[:2] + b"\xff\xed" + struct.pack(">H", len(block) + 2) + block + plain[2:]
        ).keywords == ("sea", "forêt")


@pytest.mark.skipif(os.name != "posix", reason="makes links and a FIFO")
def test_the_walk_ends_and_finds_each_file_once(tmp_path):
    for name in (
        "a.jpg",
        "IM0001",
        "notes.txt",
        ".hidden/b.jpg",
        "@eaDir/c.jpg",
        "raw/d.jpg",
        "x/y/e.jpg",
        "x/f.tmp.png",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        PHOTO.save(tmp_path / name, "PNG")
    (tmp_path / "loop").symlink_to(".")
    (tmp_path / "0link.jpg").symlink_to("a.jpg")
    (tmp_path / "dangling.jpg").symlink_to("nowhere.jpg")
    os.link(tmp_path / "a.jpg", tmp_path / "hard.jpg")
    os.mkfifo(tmp_path / "pipe.jpg")
    found = find_files([bytes(tmp_path), bytes(tmp_path / "x")], Exclusions(["raw", "x/y/", "*.tmp.*"]))
    assert sorted(map(os.path.basename, found.files)) == [b"IM0001", b"a.jpg"]
    assert found.problems == {bytes(tmp_path / "dangling.jpg"): "broken link"}
    (tmp_path / "README").write_text("words")
    assert len(images_in([tmp_path])) == 5
