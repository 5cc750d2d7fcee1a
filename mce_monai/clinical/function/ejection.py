"""Stroke volume and ejection fraction (Keraudren et al., equations 2 and 3)."""


def ejection_indices(edv_ml: float, esv_ml: float) -> dict[str, float]:
    """Return the end-diastolic and end-systolic volumes with their stroke volume (mL) and ejection fraction (%).

    The fraction is NaN unless `edv_ml` is positive.

    Example:
        >>> ejection_indices(120.0, 48.0)
        {'edv_ml': 120.0, 'esv_ml': 48.0, 'stroke_volume_ml': 72.0, 'ef_percent': 60.0}
    """
    fraction = 100 * (edv_ml - esv_ml) / edv_ml if edv_ml > 0 else float("nan")
    return {"edv_ml": edv_ml, "esv_ml": esv_ml, "stroke_volume_ml": edv_ml - esv_ml, "ef_percent": fraction}
