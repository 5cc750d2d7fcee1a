"""Writing label maps as NIfTI on their input's grid."""

import gzip
import io
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import nibabel as nib
import numpy as np

from mce_monai.compiled import thread_stream
from mce_monai.io.files import replacing
from mce_monai.io.grids import GRID_SUFFIXES, NIFTI_SUFFIXES, stored_affine

_GEOMETRY_FIELDS = ("dim", "pixdim", "xyzt_units", "qform", "sform", "quatern", "qoffset", "srow")


def write_mask(
    path: Path,
    planes: Iterable[np.ndarray],
    shape: Sequence[int],
    affine: np.ndarray,
    *,
    calibrated: bool,
    source: Path | None = None,
    is_label: bool = True,
) -> None:
    """Write 8-bit `planes`, each in [..., y, x] order, one at a time, so that a long clip's mask is never in memory.

    The mask overlays its `source` in a viewer: it takes a NIfTI file's shape, units and both affines, and a MetaImage
    or NRRD file's affine as it is stored. For any other source, `shape` and `affine` are used.
    """
    header = nib.Nifti1Header()
    name = source.name.lower() if source is not None and source.is_file() else ""
    if source is not None and name.endswith(NIFTI_SUFFIXES):
        original = nib.load(source).header
        assert isinstance(original, nib.Nifti1Header)
        # Only the geometry: free-text fields and extensions may name the patient.
        for field in original:
            if field.startswith(_GEOMETRY_FIELDS) and field != "dim_info":
                header[field] = original[field]
    else:
        if source is not None and name.endswith(GRID_SUFFIXES):
            stored = stored_affine(source)
            affine, calibrated = stored, calibrated and np.allclose(stored, affine, atol=1e-4)
        header.set_data_shape(shape)
        header.set_qform(affine, code="aligned")
        header.set_sform(affine, code="aligned")
        header.set_xyzt_units("mm" if calibrated else "unknown")
    header.set_data_dtype(np.uint8)
    header.set_intent("label" if is_label else "none")
    header.write_to(start := io.BytesIO())
    blocks = chain(
        [start.getvalue().ljust(header.get_data_offset(), b"\0")],
        (np.asarray(plane, np.uint8).tobytes() for plane in planes),
    )
    # A gzip file may be a row of gzip files (RFC 1952), so threads can compress a plane each.
    with replacing(path) as partial, partial.open("wb") as file:
        file.writelines(thread_stream(lambda block: gzip.compress(block, 1, mtime=0), blocks))
