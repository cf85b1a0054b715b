import jax
import numpy as np
import scipy.optimize

from rss_jax.kernels import lane_map
from rss_jax.kernels.solver import Constraints, solve

LOW = np.array([-np.inf, -np.inf, -0.5, -2.0, 0, 0, 0, 0, 0], np.float32)
HIGH = np.array([np.inf, np.inf, 0.5, 2.0, *[np.inf] * 5], np.float32)


def by_the_dual(mass, force, jacobian, stiffness, reference):
    """The rows' forces minimise a quadratic within their bounds, which SciPy solves as bounded least squares."""
    inverse = np.linalg.inv(mass.astype(float))
    root = np.linalg.cholesky(jacobian @ inverse @ jacobian.T + np.diag(1 / stiffness))
    target = np.linalg.solve(root, reference - jacobian @ inverse @ force)
    forces = scipy.optimize.lsq_linear(root.T, target, (LOW, HIGH), method="bvls", tol=1e-12).x
    return inverse @ (force + jacobian.T @ forces)


def test_equalities_dry_friction_and_contacts_match_another_solver():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(200, 6, 6))
    problems = jax.tree.map(np.float32, (
        root @ root.swapaxes(1, 2) + np.eye(6), rng.normal(0, 3, (200, 6)), rng.normal(size=(200, 9, 6)),
        rng.uniform(1, 50, (200, 9)), rng.normal(size=(200, 9)),
    ))  # fmt: skip
    ours = lane_map(lambda m, f, *rows: solve(m, f, Constraints(*rows, LOW, HIGH), 0 * f))(*problems)
    np.testing.assert_allclose(ours, [by_the_dual(*problem) for problem in zip(*problems, strict=True)], atol=2e-4)
