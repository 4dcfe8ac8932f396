"""The built-in biology `empower`, written again as Python equations."""

import numpy as np

import planktune as pt


def rates(t, x, p, f):
    max_rate = p.V_0 * 1.066**f.temperature

    def averaged(u):
        return np.log(u + np.sqrt(1 + u**2)) - u / (1 + np.sqrt(1 + u**2))

    top = p.alpha * f.light / max_rate
    light_limit = f.day_length * (averaged(top) - averaged(top * np.exp(-f.optical_depth))) / f.optical_depth
    uptake = 24 * max_rate / p.theta * light_limit * x.P * x.N / (p.k_N + x.N)
    feeding = p.g * x.Z / (p.k_Z**2 + p.phi_P * x.P**2 + p.phi_D * x.D**2)
    p_grazed = feeding * p.phi_P * x.P**2
    d_grazed = feeding * p.phi_D * x.D**2
    grazed = p_grazed + d_grazed
    mortality = p.m_P * x.P + p.m_P2 * x.P**2
    return {
        "N": p.beta * (1 - p.epsilon) * grazed + p.m_D * x.D - uptake,
        "P": uptake - p_grazed - mortality,
        "Z": p.beta * p.epsilon * grazed - p.m_Z * x.Z - p.m_Z2 * x.Z**2,
        "D": mortality + p.m_Z * x.Z + (1 - p.beta) * grazed - d_grazed - p.m_D * x.D,
    }


def empower_as_equations():
    card = pt.load_model("empower").card
    return pt.EquationModel(
        rates,
        {name: state.initial for name, state in card.states.items()},
        card.parameters,
        list(card.forcing),
        observe=lambda t, x, p, f: {"Chl": 79.5 * x.P / p.theta},
        biology=vars(card.biology),
    )
