import json

import numpy as np
import pandas as pd
import pytest

import lowdim
from lowdim.cli.main import main
from tests.mixed_tables import make_mixed_table


def test_figure_of_a_small_table_is_stable_across_seeds():
    table = make_mixed_table(0, 50)
    models = [lowdim.fit(table, "pca", random_state=seed) for seed in range(8)]
    assert len({model.n_components for model in models}) == 1
    assert np.ptp([model.summary.kept.variance_explained for model in models]) < 0.03
    summary = models[0].summary
    assert summary.in_sample_variance_explained == pytest.approx(models[0].variance_explained(table))
    assert summary.interval[0] < summary.kept.variance_explained < summary.in_sample_variance_explained


def test_recommended_length_of_a_small_table_is_stable_across_seeds(rng):
    X = rng.normal(size=(50, 4)) @ rng.normal(size=(4, 20)) + rng.normal(size=(50, 20))
    assert {lowdim.compare(X, methods="pca", random_state=seed).n_components for seed in range(8)} == {4}


def test_constant_columns_do_not_lengthen_the_code(rng):
    X = rng.normal(size=(200, 6))
    assert lowdim.fit(np.column_stack([X, np.full((200, 4), 0.1)]), "pca").n_components == 3


def test_ten_rows_give_the_leave_one_out_figure(rng):
    X = rng.normal(size=(10, 4))
    errors = sum(
        lowdim.PCA(2).fit(np.delete(X, row, axis=0)).squared_errors(X[[row]])[0] for row in range(10)
    )
    trial = lowdim.fit(X, "pca", 2).summary.kept
    assert (trial.squared_error, trial.variance_explained) == pytest.approx(
        (errors[0] / 10, 1 - errors[0] / errors[1])
    )


def test_interval_covers_the_figure_on_new_rows():
    n_covered = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(2050, 2)) @ rng.normal(size=(2, 8)) + 0.7 * rng.normal(size=(2050, 8))
        model = lowdim.fit(X[:50], "pca", 2)
        low, high = model.summary.interval
        n_covered += low < model.variance_explained(X[50:]) < high
        assert high - low < 0.35
    assert n_covered >= 34


@pytest.mark.parametrize("options", [{"group": "patient"}, {"ordered": True}])
def test_folds_keep_related_rows_together(rng, options):
    patients = np.arange(20).repeat(10)
    table = pd.DataFrame(rng.normal(size=(20, 100))[patients] + 0.05 * rng.normal(size=(200, 100)))
    table = table.add_prefix("x").assign(patient=patients)
    assert lowdim.fit(table, "pca", 15, exclude="patient").summary.kept.variance_explained > 0.6
    assert lowdim.fit(table, "pca", 15, exclude="patient", **options).summary.kept.variance_explained < 0.3


@pytest.mark.parametrize("options", [{}, {"group": "batch"}, {"ordered": True}])
def test_copies_are_not_evaluated_as_new_rows(rng, options):
    table = pd.concat([pd.DataFrame(rng.normal(size=(60, 200))).add_prefix("x")] * 4, ignore_index=True)
    model = lowdim.fit(table.assign(batch=np.arange(240) // 6), "pca", 30, exclude="batch", **options)
    assert model.summary.kept.variance_explained < 0.25


def test_commands_and_report_show_the_same_figures(tmp_path, capsys):
    make_mixed_table(0, 50).to_csv(data := tmp_path / "x.csv", index=False)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["fit", str(data), "--method=pca", "-o", str(path := tmp_path / "m.lowdim"), "--json"])
    figures = json.loads(capsys.readouterr().out)
    low, high = figures["variance_explained_interval"]
    expected = (
        f"PCA explains {figures['variance_explained']:.1%} of the variance in cross-validation (95% interval "
        f"{low:.1%} to {high:.1%}), and {figures['in_sample_variance_explained']:.1%} in sample, "
        "on all 50 rows."
    )
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["info", str(path)])
    assert expected in capsys.readouterr().out
    assert lowdim.load(path).report().findings[0] == expected


def test_fold_without_variance_does_not_fail_a_comparison():
    X = np.zeros((40, 4))
    X[3] = 1
    assert lowdim.compare(X, methods="pca").n_components == 1
