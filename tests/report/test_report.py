from html.parser import HTMLParser

import numpy as np
import pytest
from ase import Atoms
from ase.io import write
from support import alloys, feature_images, train, unguarded, with_results
from typer.testing import CliRunner

import atomnn
from atomnn.cli import app
from atomnn.errors import AtomnnWarning
from atomnn.reading import Reader
from atomnn.report import curves, plots

HOSTILE = "<script>alert(1)</script> $\\frac{$ &amp;"


class Page(HTMLParser):
    """The tags, the pictures' names and the rows of the tables."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.pictures, self.rows, self.text = set(), [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        assert "href" not in attributes
        assert attributes.get("src", "data:").startswith("data:")
        self.pictures += [attributes["alt"]] if tag == "img" else []
        self.rows += [[]] if tag == "tr" else []

    def handle_data(self, data):
        self.text.append(data)
        if self.lasttag == "td" and data.strip():
            self.rows[-1].append(data)


def evaluate(model, data, report):
    CliRunner().invoke(app, ["evaluate", str(model), str(data), "--report", str(report)], catch_exceptions=False)
    return Page(report)


def test_training_writes_every_section_with_its_warnings(tmp_path, images, data_file, potential):
    with pytest.warns(AtomnnWarning, match="duplicate"):
        train([*images, images[0]], output=tmp_path)
    page = Page(tmp_path / "report.html")
    assert page.pictures == ["Learning curves", "Parity", "Uncertainty", "Dimer curves", "Energy against volume"]
    assert any("1 duplicate" in text for text in page.text)
    assert ["epochs", "2"] in page.rows
    assert evaluate(tmp_path / "model.safetensors", data_file, tmp_path / "a.html").pictures == page.pictures
    potential.save(tmp_path / "other.safetensors")
    assert "Learning curves" not in evaluate(tmp_path / "other.safetensors", data_file, tmp_path / "a.html").pictures


def test_the_tables_hold_the_right_numbers_and_users_text_stays_text(tmp_path, potential, model_file):
    images = alloys(8, start=100)
    images[5] = with_results(images[5], forces=2 * images[5].get_forces())
    images[5].info["config_type"] = HOSTILE
    write(path := tmp_path / "<img src=x>.traj", images)
    page = evaluate(model_file, path, tmp_path / "report.html")
    assert "script" not in page.tags
    errors = np.concatenate(potential.predict(images).forces) - np.concatenate([a.get_forces() for a in images])
    gold = errors[np.concatenate([atoms.symbols == "Au" for atoms in images])]
    row = next(row for row in page.rows if row[1:2] == ["Au"])
    assert list(map(float, row[2:4])) == pytest.approx([len(gold), 1e3 * np.sqrt(np.mean(gold**2))], abs=0.02)
    row = next(row for row in page.rows if row[1:2] == [HOSTILE])
    assert float(row[5]) == pytest.approx(1e3 * np.sqrt(np.mean(errors[40:48] ** 2)), abs=0.02)
    assert next(row for row in page.rows if row[1:2] == [str(path)])[2] == "5"


def test_a_model_of_features_has_no_curves(tmp_path):
    train(*feature_images(20), output=tmp_path)
    assert Page(tmp_path / "report.html").pictures == ["Learning curves", "Parity"]


@unguarded
def test_the_curves_are_those_of_the_calculator(potential, images):
    frames, calculator = Reader().labelled_frames(images[:1]), atomnn.Calculator(potential)
    [curve], atoms = curves.volumes(potential, frames), images[0].copy()
    atoms.set_cell(atoms.cell * np.cbrt(8 * curve.x[9] / atoms.get_volume()), scale_atoms=True)
    assert curve.energies[9] == pytest.approx(calculator.get_potential_energy(atoms) / 8, abs=1e-5)
    curve = next(curve for curve in curves.dimers(potential, frames) if curve.title == "Ag–Au")
    dimer = Atoms("AgAu", [[0, 0, 0], [0, 0, curve.x[40]]])
    assert curve.energies[40] == pytest.approx(calculator.get_potential_energy(dimer) - 2.96 - 3.8, abs=1e-4)


def test_a_million_points_thin_out_but_keep_their_outlier():
    points = np.tile(np.linspace(0, 1, 10**6), (2, 1))
    points[1, 1234] = 0.5
    shown = plots.distinct(points, 0, 1)
    assert shown.shape[1] < 1000
    assert np.ptp(shown, axis=0).max() > 0.49
