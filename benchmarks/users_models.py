"""Synthetic models as users write them, for the benchmarks: as cards, and as Python equations."""

from pathlib import Path

import numpy as np

import planktune as pt

NPZD_CARD = Path(__file__).parents[1] / "fortran" / "models" / "npzd"
SPECTRUM = {"mu0": 1.6, "a_mu": -0.15, "k0": 0.1, "a_k": 0.8, "g0": 6.0, "a_g": -0.35, "k_Z": 1.5}
SPECTRUM |= {"ratio": 10.0, "width": 0.6, "eff": 0.33, "m_P": 0.05, "m_Z": 0.4, "rem": 0.08, "mix": 0.02}
SPECTRUM_SOURCE = """
module spectrum_model
  use spectrum_types
  implicit none
contains
  pure subroutine rates(t, x, p, f, dx)
    real(dp), intent(in) :: t
    type(state), intent(in) :: x
    type(parameters), intent(in) :: p
    type(forcing), intent(in) :: f
    type(state), intent(out) :: dx
    real(dp), dimension(size(x%P)) :: prey, uptake
    real(dp), dimension(size(x%Z)) :: grazer, food, clearance, dead
    real(dp) :: preference(size(x%Z), size(x%P)), waste
    integer :: i

    prey = [(0.6_dp*100.0_dp**(real(i - 1, dp)/(size(prey) - 1)), i = 1, size(prey))]
    grazer = [(6.0_dp*100.0_dp**(real(i - 1, dp)/(size(grazer) - 1)), i = 1, size(grazer))]
    do i = 1, size(prey)
      preference(:, i) = exp(-(log(grazer/prey(i)/p%ratio)/p%width)**2/2)
    end do
    uptake = p%mu0*prey**p%a_mu*x%N/(p%k0*prey**p%a_k + x%N)*tanh(f%light/60)*x%P
    food = matmul(preference, x%P)
    clearance = p%g0*grazer**p%a_g*x%Z/(p%k_Z + food)
    dead = p%m_Z*x%Z*sum(x%Z)
    waste = 0.5_dp*(1 - p%eff)*sum(clearance*food)
    dx%N = -sum(uptake) + p%rem*x%D + waste + p%mix*(8 - x%N)
    dx%D = p%m_P*sum(x%P) + sum(dead) + waste - (p%rem + p%mix)*x%D
    dx%P = uptake - matmul(clearance, preference)*x%P - (p%m_P + p%mix)*x%P + 1.0e-5_dp
    dx%Z = p%eff*clearance*food - dead - p%mix*x%Z + 1.0e-5_dp
  end subroutine rates
end module spectrum_model
"""


def npzd_equations() -> pt.Model:
    """The built-in model's equations, term for term."""

    def rates(t, x, p, f):
        max_growth = p.mu * np.exp(0.0639 * f.temperature)
        light = p.alpha * f.light * np.exp(-p.k_c * x.P)
        uptake = max_growth * x.N * x.P * light / (np.sqrt(max_growth**2 + light**2) * (p.k_N + x.N))
        capture = p.epsilon * x.P**2
        grazing = p.g * capture * x.Z / (p.g + capture)
        p_loss = p.m_P * x.P
        z_loss = p.m_Z * x.Z**2
        excreted = p.excretion * x.Z
        recycled = p.remineralisation * x.D
        return {
            "N": excreted + recycled + f.mixing * (8 - x.N) - uptake,
            "P": uptake - (grazing + p_loss + f.mixing * x.P),
            "Z": p.beta * grazing - (excreted + z_loss + f.mixing * x.Z),
            "D": (1 - p.beta) * grazing + (p_loss + z_loss - recycled - (p.sinking + f.mixing) * x.D),
        }

    card = pt.load_model("npzd").card
    states = {name: state.initial for name, state in card.states.items()}
    return pt.EquationModel(rates, states, card.parameters, list(card.forcing))


def spectrum_equations(phytoplankton: int, zooplankton: int) -> pt.Model:
    """Size classes, in which every grazer eats every prey. Most of the arithmetic depends on the parameters alone."""
    prey = np.geomspace(0.6, 60, phytoplankton)
    grazer = np.geomspace(6, 600, zooplankton)

    def rates(t, x, p, f):
        uptake = p.mu0 * prey**p.a_mu * x.N / (p.k0 * prey**p.a_k + x.N) * np.tanh(f.light / 60) * x.P
        preference = np.exp(-((np.log(grazer[:, None] / prey / p.ratio) / p.width) ** 2) / 2)
        food = preference @ x.P
        clearance = p.g0 * grazer**p.a_g * x.Z / (p.k_Z + food)
        dead = p.m_Z * x.Z * x.Z.sum()
        waste = 0.5 * (1 - p.eff) * (clearance * food).sum()
        return {
            "N": -uptake.sum() + p.rem * x.D + waste + p.mix * (8 - x.N),
            "D": p.m_P * x.P.sum() + dead.sum() + waste - (p.rem + p.mix) * x.D,
            "P": uptake - (clearance @ preference) * x.P - (p.m_P + p.mix) * x.P + 1e-5,
            "Z": p.eff * clearance * food - dead - p.mix * x.Z + 1e-5,
        }

    states = {"N": 8.0, "D": 0.1, "P": np.full(phytoplankton, 0.02), "Z": np.full(zooplankton, 0.02)}
    return pt.EquationModel(rates, states, SPECTRUM, ["light"])


def write_spectrum(folder: Path, phytoplankton: int, zooplankton: int) -> None:
    """The same as a card with arrays."""
    card = ['name = "spectrum"', "[states]", "N = { initial = 8.0 }", "D = { initial = 0.1 }"]
    card += [f"P = {{ initial = 0.02, size = {phytoplankton} }}", f"Z = {{ initial = 0.02, size = {zooplankton} }}"]
    card += ["[parameters]", *(f"{name} = {{ value = {value} }}" for name, value in SPECTRUM.items())]
    (folder / "model.toml").write_text("\n".join([*card, "[forcing]", "light = {}"]))
    (folder / "rates.f90").write_text(SPECTRUM_SOURCE)


def write_food_web(folder: Path, chains: int = 20) -> None:
    """Chains of nutrient, phytoplankton and zooplankton. All shade each other, and each grazer takes two prey."""
    values = {"mu": 0.8, "k": 0.5, "g": 0.6, "h": 1.0, "m": 0.05}
    states = [
        f"{name}{i} = {{ initial = {x} }}" for i in range(chains) for name, x in zip("NPZ", (4, 0.2, 0.1), strict=True)
    ]
    parameters = [
        f"{name}{i} = {{ value = {value * (1 + i / 50)}, range = [{value / 5}, {value * 5}] }}"
        for i in range(chains)
        for name, value in values.items()
    ]
    card = ['name = "web"', "[states]", *states, "[parameters]", *parameters, "[forcing]", "light = { value = 80 }"]
    fluxes, rates = [], []
    for i in range(chains):
        after, before = (i + 1) % chains, (i - 1) % chains
        fluxes += [
            f"uptake{i} = p%mu{i}*lit*monod(x%N{i}, p%k{i})*x%P{i}",
            f"clearance{i} = p%g{i}*x%Z{i}*(x%P{i} + x%P{after})/(p%h{i}**2 + (x%P{i} + x%P{after})**2)",
        ]
        rates += [
            f"dx%N{i} = p%m{i}*(x%P{i} + 4*x%Z{i}**2) - uptake{i}",
            f"dx%P{i} = uptake{i} - (p%m{i} + clearance{i} + clearance{before})*x%P{i}",
            f"dx%Z{i} = clearance{i}*(x%P{i} + x%P{after}) - 4*p%m{i}*x%Z{i}**2",
        ]
    source = [
        *("module web_model", "use web_types", "use pt_formulations", "implicit none", "contains"),
        *("pure subroutine rates(t, x, p, f, dx)", "real(dp), intent(in) :: t", "type(state), intent(in) :: x"),
        *("type(parameters), intent(in) :: p", "type(forcing), intent(in) :: f", "type(state), intent(out) :: dx"),
        "real(dp) :: lit, " + ", ".join(f"uptake{i}, clearance{i}" for i in range(chains)),
        "lit = 0",
        *(f"lit = lit + x%P{i}" for i in range(chains)),
        f"lit = light_smith(f%light*exp(-0.4_dp*lit/{chains}), 30.0_dp)",
        *(*fluxes, *rates, "end subroutine", "end module"),
    ]
    (folder / "model.toml").write_text("\n".join(card))
    (folder / "rates.f90").write_text("\n".join(source))
