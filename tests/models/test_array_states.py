"""Array states, parameters and observables, from the card to the results."""

import pytest

import planktune as pt
from planktune.models.card import read_card

SPECTRUM = """
name = "spectrum"
[states]
N = { initial = 4.0 }
P = { initial = [0.1, 0.2, 0.3], unit = "mmol m-3", range = [0.0, 2.0] }
D = { initial = 0.5, size = 2, scale = [1.0, 2.0] }
[parameters]
m = { value = 0.1 }
mu = { value = [1.0, 0.8, 0.5], range = [[0.1, 3.0], [0.1, 2.0], [0.1, 1.0]] }
w = { value = 5.0, size = 2 }
[observables]
growth = { size = 3 }
"""


@pytest.fixture
def card_from(tmp_path):
    def read(text):
        (tmp_path / "model.toml").write_text(text, encoding="utf-8")
        return read_card(tmp_path / "model.toml")

    return read


def test_a_card_lists_elements_and_its_layout_gives_their_places(card_from):
    card = card_from(SPECTRUM)
    assert list(card.states) == ["N", "P(1)", "P(2)", "P(3)", "D(1)", "D(2)"]
    assert card.layout("states").entries == {"N": 0, "P": slice(1, 4), "D": slice(4, 6)}
    assert card.layout("parameters").entries == {"m": 0, "mu": slice(1, 4), "w": slice(4, 6)}
    assert card.layout("observables").entries == {"growth": slice(0, 3)}
    assert card.layout("settings").entries["initial.P"] == slice(7, 10)
    assert card.states["P(2)"].initial == pt.Parameter(0.2, (0.0, 2.0), "mmol m-3")
    assert card.states["D(2)"].scale == 2.0
    assert card.parameters["mu(3)"] == pt.Parameter(0.5, (0.1, 1.0))


def test_totals_and_biology_take_an_array_a_list_or_an_element(card_from):
    card = card_from(
        SPECTRUM
        + """
        [totals]
        nitrogen = { N = 1, "P(2)" = 7, P = 1, D = [2, 3] }
        [biology]
        sinking = { D = "w", "P(3)" = "w(1)" }
        shading = { P = "m" }
        exported = { N = { D = 1 } }
        """
    )
    assert card.totals["nitrogen"] == {"N": 1, "P(1)": 1, "P(2)": 7, "P(3)": 1, "D(1)": 2, "D(2)": 3}
    assert card.biology.sinking == {"D(1)": "w(1)", "D(2)": "w(2)", "P(3)": "w(1)"}
    assert card.biology.shading == {"P(1)": "m", "P(2)": "m", "P(3)": "m"}
    assert card.biology.exported == {"N": {"D(1)": 1, "D(2)": 1}}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size = 2, scale", "size = 3, scale", "states.D has 3 elements, but its `scale` lists 2"),
        ("5.0, size = 2", "5.0, size = 0", "size of parameters.w must be a whole number"),
        ("5.0, size = 2", "5.0, size = 2.5", "size of parameters.w must be a whole number"),
        ("5.0, size = 2", "5.0, size = 1_000_000_000_000", "from 1 to 10,000"),
        ("5.0, size = 2", "5.0, size = 10_000", "the limit is 10000"),
        ("5.0, size = 2", "[]", "size of parameters.w must be a whole number"),
        ("5.0, size = 2", "[[1, 2], [3, 4]]", r"parameters.w\(1\).value must be a finite number"),
        ("0.8, 0.5]", "0.8, 1.5]", r"parameters.mu\(3\): the value 1.5 is outside"),
        ("[observables]", "[forcing]\nlight = { size = 2 }\n[observables]", "no key 'size'"),
        ("[observables]", '[totals]\nn = { "P(0)" = 1 }\n[observables]', r"called 'P\(1\)' to 'P\(3\)'"),
        ("[observables]", "[totals]\nn = { P = [1, 2] }\n[observables]", "P has 3 elements, but is given 2"),
        ("[observables]", '[biology]\nsinking = { P = "w" }\n[observables]', "P has 3 elements, but is given 2"),
        ("[observables]", '[biology]\nsinking = { N = "w" }\n[observables]', "'w' is an array"),
        ("[observables]", "[biology]\nexported = { P = { D = 1 } }\n[observables]", "'P' is an array"),
    ],
)
def test_a_mistake_in_an_array_is_named(card_from, old, new, message):
    with pytest.raises(pt.InputError, match=message):
        card_from(SPECTRUM.replace(old, new))
