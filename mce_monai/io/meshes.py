"""Surface files. Writing needs only NumPy; reading a CETUS mesh needs the optional package vtk."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from mce_monai.errors import InputError
from mce_monai.io.files import replacing
from mce_monai.io.reader import reading
from mce_monai.volume.grid import apply_affine

_TITLE = b"mce_monai surface in mm, SPACE=RAS"
_STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])


def write_surface(path: Path, vertices: np.ndarray, faces: np.ndarray) -> None:
    """Write (N, 3) vertices and (M, 3) triangles of their numbers as binary `.stl` or legacy `.vtk`, by the suffix."""
    with replacing(path) as partial:
        partial.write_bytes(_stl_bytes(vertices, faces) if path.suffix == ".stl" else _vtk_bytes(vertices, faces))


def _stl_bytes(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    corners, triangles = vertices[faces], np.zeros(len(faces), _STL_TRIANGLE)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    triangles["normal"] = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    triangles["corners"] = corners
    return _TITLE.ljust(80, b"\0") + len(faces).to_bytes(4, "little") + triangles.tobytes()


def _vtk_bytes(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    """Version 4.2, because many viewers cannot read version 5. Its binary numbers are big-endian."""
    cells = np.column_stack([np.full(len(faces), 3), faces])
    lines = [
        b"# vtk DataFile Version 4.2",
        _TITLE,
        b"BINARY",
        b"DATASET POLYDATA",
        b"POINTS %d float" % len(vertices),
        vertices.astype(">f4").tobytes(),
        b"POLYGONS %d %d" % (len(cells), cells.size),
        cells.astype(">i4").tobytes(),
    ]
    return b"\n".join(lines) + b"\n"


def is_in_ras(path: Path) -> bool:
    """Say whether a legacy VTK file's title marks it as in RAS millimetres, as ours and 3D Slicer's can be."""
    with reading(path), path.open("rb") as file:
        return b"SPACE=RAS" in file.readline(300) + file.readline(300)


def mask_from_mesh(path: Path, world_to_voxel: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Mark the (X, Y, Z) voxels inside a legacy VTK surface, whose seams and holes are closed first."""
    if find_spec("vtkmodules") is None:
        raise InputError("reading a .vtk surface needs the package vtk: pip install vtk")
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkFiltersCore import vtkCleanPolyData
    from vtkmodules.vtkFiltersModeling import vtkFillHolesFilter
    from vtkmodules.vtkImagingStencil import vtkImageStencilToImage, vtkPolyDataToImageStencil
    from vtkmodules.vtkIOLegacy import vtkPolyDataReader

    with reading(path):
        reader = vtkPolyDataReader(file_name=str(path))
        reader.Update()
        mesh = reader.GetOutput()
        if mesh.GetNumberOfPolys() + mesh.GetNumberOfStrips() == 0:
            raise InputError("the mesh holds no surface")
    points = vtk_to_numpy(mesh.GetPoints().GetData())
    points[:] = apply_affine(world_to_voxel, points)
    mesh.GetPoints().Modified()
    stencil = vtkPolyDataToImageStencil(output_whole_extent=[end for size in shape for end in (0, size - 1)])
    filled = vtkImageStencilToImage(inside_value=1, outside_value=0)
    image = (mesh >> vtkCleanPolyData() >> vtkFillHolesFilter(hole_size=float(max(shape))) >> stencil >> filled)()
    return vtk_to_numpy(image.GetPointData().GetScalars()).reshape(shape[::-1]).T > 0
