"""Named methods, for `minimize` and `to_optax`.

`order` is the p of Wibisono, Wilson and Jordan (2016): the rate is 1/k^p from p - 1 derivatives, so
2 is a gradient method and 3 is cubic Newton. Nesterov's tensor papers and OPTAMI count one lower.

`solver` chooses how subproblems of order 3 and above use the Hessian: "dense" forms it, "krylov"
needs only its products with vectors, and "auto" is dense up to 300 variables.

Rates are for convex objectives. R is the distance from the start to a minimiser.
"""

from jax_accel.loops.acceleration import Acceleration
from jax_accel.loops.descent import Descent
from jax_accel.loops.naive import Naive
from jax_accel.loops.symplectic import Symplectic
from jax_accel.pairing import Default, RateMatching
from jax_accel.policies import Adaptive, FixedCredit, Polynomial
from jax_accel.protocols import Method
from jax_accel.steps.gradient import AdaptiveGradientStep, GradientStep
from jax_accel.steps.proximal import ProximalStep
from jax_accel.steps.quasi_newton import QuasiNewtonStep
from jax_accel.steps.taylor import AdaptiveTaylorStep, Solver, TaylorStep, check_solver
from jax_accel.theory import paper_constant, sharp_constant
from jax_accel.types import Scalar
from jax_accel.validation import check_number, check_order

__all__ = [
    "Method",
    "accelerated",
    "default",
    "descent",
    "monteiro_svaiter",
    "naive",
    "nesterov",
    "paper_constant",
    "rate_matching",
    "sharp_constant",
    "symplectic",
]


def default() -> Method:
    """What `minimize` runs when it is given no method. It assumes smoothness, not convexity.

    Each step minimises a damped quadratic model and searches along the result. The model's
    curvature is the exact Hessian if that is cheap. Otherwise it comes from secant pairs, over a
    Hessian or a sketch that is bought when slow progress justifies its price. With a set or a
    penalty it works on the active face. Under a potential without a projection it is
    `accelerated()`.
    """
    return Default(QuasiNewtonStep())


def rate_matching(
    order: int,
    step_size: Scalar,
    N: Scalar | None = None,
    C: Scalar | str = "sharp",
    *,
    solver: Solver = "auto",
) -> Method:
    r"""The rate-matching scheme of Wibisono, Wilson and Jordan (2016), with exact subproblems.

    If the derivative of order $p - 1$ is Lipschitz with constant $(p - 1)! / \epsilon$, then

    $$f(y_k) - f^* \le D_h(x^*, x_0) / (\epsilon C k (k + 1) \cdots (k + p - 1)).$$

    The default potential is $h(x) = 2^{p-2} \|x - x_0\|^p / p$. With a set or a penalty, order 3
    minimises its model over the set and keeps the bound. At order 2 the step is then proximal, the
    mirror step uses the gradient at the query point, and the weights and the bound have $C / 2$ in
    place of $C$.

    Args:
        order: $p$, from 2 to 10.
        step_size: $\epsilon$.
        N: the regulariser is $N \|s\|^p / (\epsilon p)$. The default $p - 1$ keeps the subproblem
            convex. It must exceed 1, or equal 1 at order 2.
        C: a number, "sharp" for `sharp_constant(order, N)`, or "paper" for the paper's.
        solver: see the module's description.

    >>> import jax.numpy as jnp, jax_accel as ja
    >>> method = ja.methods.rate_matching(3, step_size=1.0)
    >>> result = ja.minimize(lambda x: jnp.log(jnp.cosh(x)), 1.0, method=method, max_steps=30)
    >>> bool(result.fun <= (2 / 3) / (30 * 31 * 32 / 36))
    True
    """
    order = check_order(order)
    N = order - 1.0 if N is None else N
    check_number("step_size", step_size)
    check_number("N", N, 1, inclusive=order == 2)
    if isinstance(C, str):
        if C not in ("sharp", "paper"):
            raise ValueError(f"C must be a number, 'sharp' or 'paper', but got {C!r}.")
        C = (sharp_constant if C == "sharp" else paper_constant)(order, N)
    check_number("C", C)
    step = TaylorStep(order, N / step_size, check_solver(solver))
    return RateMatching(step, Polynomial(step_size * C), order)


def nesterov(step_size: Scalar | None = None) -> Method:
    r"""Nesterov's (1983) accelerated gradient method, proximal with a set or a penalty.

    With `step_size` $= 1 / L$ for an $L$-Lipschitz gradient, $f(y_k) - f^* \le 2 L R^2 / (k + 1)^2$
    from one gradient per step. With None it finds the step size, keeps the rate, and never raises
    the objective. It does not restart; `accelerated` does.

    >>> import jax_accel as ja
    >>> float(ja.minimize(lambda x: (x - 3) ** 2, 0.0, method=ja.methods.nesterov(0.5)).x)
    3.0
    """
    if step_size is None:
        return Acceleration(AdaptiveGradientStep(), Adaptive(restart=False), 2)
    check_number("step_size", step_size)
    return Acceleration(GradientStep(step_size), FixedCredit(step_size), 2)


def descent(order: int, *, solver: Solver = "auto") -> Method:
    """Adaptively regularised Taylor steps without momentum: monotone, at the rate 1/k^(p-1).

    Order 2 is gradient descent, and order 3 is cubic regularisation of Newton's method (Nesterov
    and Polyak, 2006), which converges superlinearly.

    >>> import jax.numpy as jnp, jax_accel as ja
    >>> result = ja.minimize(lambda x: jnp.exp(x) - x, 2.0, method=ja.methods.descent(3))
    >>> bool(result.success & (abs(result.x) < 1e-6))
    True
    """
    order, solver = check_order(order), check_solver(solver)
    return Descent(
        AdaptiveGradientStep() if order == 2 else AdaptiveTaylorStep(order, solver, certify=False)
    )


def accelerated(order: int = 2, *, solver: Solver = "auto") -> Method:
    """The paper's scheme with no constants to supply, restarted when momentum stops helping.

    Each step gets the weight that its measured progress pays for, so between restarts the rate is
    1/k^p with the local Lipschitz constant. The objective never rises.

    >>> import jax.numpy as jnp, jax_accel as ja
    >>> result = ja.minimize(lambda x: jnp.exp(x) - x, 2.0, method=ja.methods.accelerated(4))
    >>> bool(result.success & (abs(result.x) < 1e-6))
    True
    """
    order, solver = check_order(order), check_solver(solver)
    step = AdaptiveGradientStep() if order == 2 else AdaptiveTaylorStep(order, solver, certify=True)
    return Acceleration(step, Adaptive(restart=True), order)


def monteiro_svaiter(*, solver: Solver = "auto") -> Method:
    """Optimal Monteiro-Svaiter acceleration (Carmon, Hausler, Jambulapati, Jin and Sidford, 2022).

    For a Lipschitz Hessian the rate is 1/k^3.5, the best possible, with no constant to supply.
    Where the authors average the old and new iterates this keeps the better one, which satisfies
    the same inequality.

    >>> import jax.numpy as jnp, jax_accel as ja
    >>> result = ja.minimize(lambda x: jnp.exp(x) - x, 2.0, method=ja.methods.monteiro_svaiter())
    >>> bool(result.success & (abs(result.x) < 1e-6))
    True
    """
    return Acceleration(ProximalStep(check_solver(solver)), Adaptive(restart=False), 2)


def naive(order: int, step_size: Scalar, C: Scalar = 1.0) -> Method:
    r"""The paper's direct discretisation of the polynomial flow, for study: it has no guarantee.

    For $p > 2$ it diverges on a quadratic of curvature $L$ near step
    $(4 / (\epsilon C p^2 L))^{1 / (p - 2)}$. The default geometry is Euclidean.

    >>> import jax_accel as ja
    >>> method = ja.methods.naive(3, step_size=0.01)
    >>> round(float(ja.minimize(lambda x: x**2 / 2, 1.0, method=method, max_steps=57).x))
    436
    """
    check_number("step_size", step_size)
    check_number("C", C)
    return Naive(check_order(order), step_size * C)


def symplectic(
    order: Scalar, step_size: Scalar, C: Scalar = 1.0, *, restart: bool = True
) -> Method:
    r"""The symplectic integrator of the polynomial flow: one gradient per step, in any geometry.

    Without `restart`, iterate $k$ is that of `flow.leapfrog` at time $k \delta$. For curvature $L$
    it is stable while $\delta^2 C p^2 t^{p-2} L < 4$, so above $p = 2$ it fails in the end.

    Args:
        order: the flow's $p$, which here is any positive number and may be traced.
        step_size: the step in time, $\delta$. The $\epsilon$ of `naive` is $\delta^p$.
        C: the flow's constant.
        restart: return to rest at time 0 whenever the motion is uphill. That also ends each
            instability as it appears. It is a heuristic, with no proven rate.

    >>> import jax.numpy as jnp, jax_accel as ja
    >>> result = ja.minimize(lambda x: jnp.exp(x) - x, 2.0, method=ja.methods.symplectic(3, 0.1))
    >>> bool(result.success & (abs(result.x) < 1e-6))
    True
    """
    check_number("order", order)
    check_number("step_size", step_size)
    check_number("C", C)
    return Symplectic(order * 1.0, step_size * 1.0, C * 1.0, bool(restart))
