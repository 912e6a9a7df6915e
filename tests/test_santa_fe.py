import pytest

from experiments import santa_fe


def test_quick_mode_writes_a_success_for_every_method(tmp_path):
    santa_fe.main(quick=True, out=tmp_path)
    table = (tmp_path / "santa_fe.md").read_text(encoding="utf-8")
    assert table.count("\n|") == 11 and "no success" not in table and "published" not in table
    assert (tmp_path / "santa_fe.png").stat().st_size > 1000


def test_the_estimate_assumes_independent_trials():
    measurement = santa_fe.Measurement(
        "dice", successes=4, evaluations=4000, seconds=0, evaluations_per_success=[]
    )
    assert 1 - (1 - 1 / 1000) ** measurement.evaluations_for_99_percent == pytest.approx(
        0.99, abs=1e-4
    )
