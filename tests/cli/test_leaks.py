"""Nothing of a test person reaches their model. Run through the command, over the whole registry."""

import shutil

import numpy as np
import pytest

from bids_fcgnn import model_names
from bids_fcgnn.cli.main import main
from bids_fcgnn.simulation.series import write_series_cohort
from tests.support import QUICK, edit_table, metric, table

TARGETS = ("age", "diagnosis")


def predict(data, out):
    flags = ["--target", *TARGETS, "--fold-column", "fold", "--covariates", "score", "--model", *model_names()]
    assert main([str(data), str(out), "group", *flags, *QUICK, "msgcn-published.epochs=2", "--nprocs", "1"]) == 0
    rows = {target: table(out / "group" / target / "predictions.tsv") for target in TARGETS}
    assert set(rows["age"].model) == set(model_names())
    return rows["age"].assign(probability=rows["diagnosis"].probability)


@pytest.fixture(scope="module")
def reference(cohort, tmp_path_factory):
    data = shutil.copytree(cohort, tmp_path_factory.mktemp("leaks") / "data")
    edit_table(data / "participants.tsv", lambda frame: frame.assign(fold=frame.index // 20 + 1))
    return data, predict(data, data.parent / "out")


def test_changing_a_folds_labels_leaves_its_predictions(reference, tmp_path):
    data, before = shutil.copytree(reference[0], tmp_path / "data"), reference[1]

    def change(frame):
        held_out = frame.fold == "1"
        frame.loc[held_out, "age"] = (200 - frame.age[held_out].astype(float)).astype(str)
        frame.loc[held_out, "diagnosis"] = frame.diagnosis.map({"patient": "control", "control": "patient"})
        return frame

    edit_table(data / "participants.tsv", change)
    after, held_out = predict(data, tmp_path / "out"), before.fold == 1
    for column in ("predicted", "probability"):
        assert (after[column] == before[column])[held_out].all()
        assert (after[column] != before[column])[~held_out].all()


def test_replacing_the_rest_of_a_fold_leaves_one_persons_prediction(reference, tmp_path):
    data, before = shutil.copytree(reference[0], tmp_path / "data"), reference[1]
    write_series_cohort(tmp_path / "others", 20, seed=5)
    for folder in sorted((tmp_path / "others").glob("sub-*"))[1:]:
        shutil.copytree(folder, data / folder.name, dirs_exist_ok=True)
    replaced = table(data / "participants.tsv").index.isin(range(1, 20))
    edit_table(data / "participants.tsv", lambda frame: frame.assign(score=frame.score.mask(replaced, "500")))
    after, kept = predict(data, tmp_path / "out"), before.participant_id == "sub-0001"
    for column in ("predicted", "probability"):
        np.testing.assert_allclose(after[column][kept], before[column][kept], rtol=1e-6)
        assert (after[column] != before[column])[~kept].all()


def test_shuffled_labels_give_chance_and_true_ones_do_not(tmp_path, fcgnn):
    write_series_cohort(tmp_path / "data", 150)
    order = np.random.default_rng(0).permutation(150)
    edit_table(
        tmp_path / "data/participants.tsv", lambda frame: frame.assign(shuffled=frame.diagnosis.to_numpy()[order])
    )
    fcgnn(tmp_path / "data", tmp_path / "out", "group", "--target", "diagnosis", "shuffled", "--set", "msgcn.seeds=2")
    for model in ("msgcn", "tangent", "ridge"):
        assert metric(tmp_path / "out", "diagnosis", model, "auc").value > 0.85
        assert 0.35 < metric(tmp_path / "out", "shuffled", model, "auc").value < 0.65
