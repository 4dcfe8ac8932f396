"""The types of fortran/hosts/column_types.f90, which documents each field."""

import ctypes

import numpy as np

STRIDE = 64
NODE = np.dtype(
    [(name, "f8") for name in ("time", "length", "weight", "share", "profile_share")]
    + [(name, "i4") for name in ("segment", "row", "first_tap", "last_tap", "event", "feed")]
)
_ADDRESSES = "biology faces nodes taps roles floor sources targets profiles keep feed"
_INTEGERS = """levels states variables parameters places forcing columns profile_columns
    n_nodes n_taps n_segments n_rows n_events n_outputs directions integrate
    attenuation light restoring mixed_layer k_mixed k_deep k_added diffusivity cell_light optical_depth status state"""
Addresses = ctypes.c_void_p * 5


class Job(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in _ADDRESSES.split()),
        ("arrays", Addresses),
        ("derivatives", Addresses),
        ("checkpoints", ctypes.c_void_p),
        ("failed_at", ctypes.c_double),
        *((name, ctypes.c_int) for name in _INTEGERS.split()),
    )
