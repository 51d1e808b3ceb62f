"""Rigid and affine alignment.

The fits compare a fixed lattice of points inside the brain, so they take about a second, repeat
exactly, and ignore whatever lies outside a thin slab instead of aligning to its edge.
"""

import itertools
from collections.abc import Callable

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_msresponse.imaging.volume import Volume, coarsen, resample, sample, smooth

RIGID, AFFINE = 6, 12
LEVER_MM = 60.0  # Parameters are scaled so that one unit moves the brain's surface about 1 mm.
BRAIN_TO_TEMPLATE = 0.92  # An adult brain's size along each axis, relative to the template's.
TEMPLATE_CENTRE = np.array([0.0, -20.0, 10.0])

Residual = Callable[[np.ndarray], np.ndarray]


def motion(parameters: np.ndarray, centre: np.ndarray = TEMPLATE_CENTRE) -> np.ndarray:
    """The affine for three shifts, three turns and optionally three scales and three shears."""
    p = np.pad(parameters, (0, AFFINE - len(parameters)))
    stretch = np.diag(np.exp(p[6:9] / LEVER_MM))
    stretch[np.triu_indices(3, 1)] = p[9:] / LEVER_MM
    linear = Rotation.from_rotvec(p[3:6] / LEVER_MM).as_matrix() @ stretch
    return from_matvec(linear, centre + p[:3] - linear @ centre)


def _solve(residual: Residual, start: np.ndarray, steps: int) -> tuple[np.ndarray, float]:
    """The parameters that minimise `residual`'s sum of squares, and that sum.

    Gauss-Newton steps fall short where the images differ in more than pose, so each is doubled
    for as long as that helps.
    """
    p, here = start, residual(start)
    for _ in range(steps):
        # A tenth of a millimetre sees past the kinks of trilinear interpolation.
        slopes = np.array([(residual(p + d) - here) / 0.1 for d in 0.1 * np.eye(len(p))])
        step = -np.linalg.solve(slopes @ slopes.T + 1e-9 * np.eye(len(p)), slopes @ here)
        before = p
        for stretch in (0.5, 1, 2, 4, 8, 16):
            trial = residual(before + stretch * step)
            if trial @ trial >= here @ here:
                break
            p, here = before + stretch * step, trial
        if np.abs(p - before).max() < 0.02:
            break
    return p, float(here @ here)


def _unexplained(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """What the columns of `basis` cannot predict of `values`, scaled so its squares sum to 1 - R².

    Points outside the image (NaN) count as neither better nor worse than the rest.
    """
    seen = np.isfinite(values)
    out = np.zeros(len(values))
    if seen.mean() < 0.3 or np.ptp(values[seen]) == 0:
        return out + len(values) ** -0.5
    x, y = basis[seen], values[seen] - values[seen].mean()
    gram = x.T @ x + 1e-6 * np.eye(x.shape[1])
    out[seen] = (y - x @ np.linalg.solve(gram, x.T @ y)) / np.linalg.norm(y)
    return out


def _detail(volume: Volume, spacing_mm: float) -> Volume:
    """Structure at one scale, in units of local contrast, so scalp fat and bias carry no weight."""
    coarse = coarsen(volume, spacing_mm)
    detail = coarse.with_data(coarse.data - smooth(coarse, 2.5 * spacing_mm).data)
    energy = smooth(detail.with_data(detail.data**2), 2.5 * spacing_mm).data
    return detail.with_data(detail.data / np.sqrt(energy + 0.05 * energy.mean() + 1e-12))


def _top_of_head(scan: Volume) -> np.ndarray:
    """A first guess of where the brain's centre lies, which a long neck does not disturb."""
    coarse = coarsen(scan, 4)
    solid = ndimage.binary_opening(coarse.data > 0.5 * coarse.data.mean() + 0.1 * coarse.data.std())
    points = coarse.grid.points(solid if solid.any() else coarse.data >= 0)
    top = np.percentile(points[:, 2], 99.5)
    return np.append(points[points[:, 2] > top - 100, :2].mean(axis=0), top - 65)


def _with_scalp(template: Volume) -> Volume:
    """The stripped template under a schematic scalp, so a real scalp is not taken for cortex."""
    brain = smooth(template.with_data(template.data > 0.15 * template.data.max()), 4).data > 0.5
    outside_mm = ndimage.distance_transform_edt(~brain, template.grid.spacing)
    _, y, z = template.grid.points(np.ones_like(brain)).T.reshape(3, *brain.shape)
    scalp = (outside_mm > 8) & (outside_mm < 15) & (z > 0.25 * y - 15)
    return template.with_data(np.where(scalp, 0.75 * template.data.max(), template.data))


class _TemplateMatch:
    """The correlation of local detail between a scan and the template, as a residual."""

    def __init__(self, scan: Volume, template: Volume, spacing_mm: float) -> None:
        fixed, self.moving = _detail(template, spacing_mm), _detail(scan, spacing_mm)
        brain = resample(template, fixed.grid).data > 0.15 * template.data.max()
        inside = ndimage.binary_dilation(ndimage.binary_fill_holes(brain))
        if spacing_mm < 5:
            inside &= np.indices(inside.shape).sum(axis=0) % 3 == 0
        self.points, self.expected = fixed.grid.points(inside), fixed.data[inside]

    def keep_covered(self, transform: np.ndarray) -> None:
        """Drop points beyond the slab, which would otherwise squeeze the brain into it."""
        seen = np.isfinite(sample(self.moving, apply_affine(transform, self.points), np.nan))
        if seen.mean() > 0.3:
            self.points, self.expected = self.points[seen], self.expected[seen]

    def __call__(self, transform: np.ndarray) -> np.ndarray:
        values = sample(self.moving.moved(np.linalg.inv(transform)), self.points)
        values = values / (np.linalg.norm(values) + 1e-9)
        return values.astype(float) - self.expected / np.linalg.norm(self.expected)


def _clipped(scan: Volume, centre: np.ndarray) -> Volume:
    """Without the brightness of fat and vessels, so that the brain sets the contrast."""
    near = centre + np.random.default_rng(0).uniform(-35, 35, (2000, 3))
    return scan.with_data(np.minimum(scan.data, np.percentile(sample(scan, near), 90)))


def template_match(scan: Volume, template: Volume, template_to_scan: np.ndarray) -> float:
    """The correlation of their local detail deep in the brain, where a mere outline cannot help."""
    scan = _clipped(coarsen(scan, 2), apply_affine(template_to_scan, TEMPLATE_CENTRE))
    match = _TemplateMatch(scan, template, 3)
    depth = ndimage.distance_transform_edt(template.data > 0.1, template.grid.spacing)
    deep = sample(template.with_data(depth), match.points) > 15
    match.points, match.expected = match.points[deep], match.expected[deep]
    match.keep_covered(template_to_scan)
    return 1 - float(np.square(match(template_to_scan)).sum()) / 2


def align_to_template(scan: Volume, template: Volume) -> np.ndarray:
    """The affine from template to scan points, for a whole head or a stripped brain."""
    typical = np.append(np.full(3, LEVER_MM * np.log(BRAIN_TO_TEMPLATE)), np.zeros(3))
    scan = coarsen(scan, 2)
    centre = _top_of_head(scan)
    shift = from_matvec(np.eye(3), centre - TEMPLATE_CENTRE)
    scan = _clipped(scan, centre)
    fine = _TemplateMatch(scan, template, 3)

    def misfit(match: _TemplateMatch) -> Residual:
        # Heads vary by about 5% per axis: a weak pull holds the axis that a slab cuts short.
        return lambda p: np.append(match(shift @ motion(p)), 0.015 * (p[6:] - typical))

    starts = [
        np.array([0, y, z, *(LEVER_MM * np.radians([pitch, roll, yaw])), *typical])
        for y, z, pitch, roll, yaw in itertools.product(
            (-6, 6), range(-20, 29, 8), range(-36, 37, 12), (-15, 0, 15), (-20, 0, 20)
        )
    ]
    candidates = []
    for look in (template, _with_scalp(template)):
        coarse = misfit(_TemplateMatch(scan, look, 5))
        likely = np.argsort([np.square(coarse(start)).sum() for start in starts])[:6]
        fits = sorted((_solve(coarse, starts[i], 12) for i in likely), key=lambda fit: fit[1])
        candidates += [_solve(misfit(fine), p, 6) for p, _ in fits[:2]]
    best, _ = min(candidates, key=lambda fit: fit[1])
    for _ in range(2):
        fine.keep_covered(shift @ motion(best))
        best, _ = _solve(misfit(fine), best, 20)
    return shift @ motion(best)


def align_rigidly(
    fixed: Volume, moving: Volume, inside: Volume, starts: list[np.ndarray]
) -> tuple[np.ndarray, float]:
    """The rigid transform from `fixed` to `moving` points, and the share of variance it explains.

    The scans may differ in contrast: `moving` is predicted as any smooth function of `fixed`'s
    intensity (a correlation ratio) under a smooth gain, within the mask `inside`. The best of
    `starts` is refined.
    """
    candidates = starts
    for spacing_mm in (5.0, 3.0, 1.5):
        target, source = coarsen(fixed, spacing_mm), coarsen(moving, spacing_mm)
        points = target.grid.points(resample(inside, target.grid).data > 0.5)
        # Points between voxel centres: a scan on the same grid must not stick to it.
        rng = np.random.default_rng(0)
        points = rng.permutation(points)[:25_000]
        points += rng.uniform(-0.5, 0.5, points.shape) @ target.affine[:3, :3].T
        values = sample(target, points)
        knots = np.linspace(np.percentile(values, 0.5), np.percentile(values, 99.5), 8)
        basis = np.column_stack([np.interp(values, knots, peak) for peak in np.eye(len(knots))])
        x, y, z = (points - points.mean(axis=0)).T / LEVER_MM
        bias = np.column_stack([x, y, z, x * x, y * y, z * z, x * y, x * z, y * z])
        basis = np.hstack([basis, bias * values[:, None]])
        fits = [_refine(source, points, basis, start) for start in candidates]
        transform, misfit = min(fits, key=lambda fit: fit[1])
        # Coarse scales have little contrast and can mislead, so the starts get a second try.
        candidates = [transform, *starts] if spacing_mm > 3 else [transform]
    return transform, 1 - misfit


def _refine(
    source: Volume, points: np.ndarray, basis: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, float]:
    centre = points.mean(axis=0)

    def residual(p: np.ndarray) -> np.ndarray:
        moved = apply_affine(start @ motion(p, centre), points)
        return _unexplained(sample(source, moved, np.nan), basis)

    parameters, misfit = _solve(residual, np.zeros(RIGID), 15)
    return start @ motion(parameters, centre), misfit


def nearest_rigid(transform: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The rigid transform that turns like `transform` and agrees with it at `centre`."""
    u, _, vt = np.linalg.svd(transform[:3, :3])
    return from_matvec(u @ vt, apply_affine(transform, centre) - u @ vt @ centre)
