from pathlib import Path

import nbformat
from nbclient import NotebookClient


def test_the_example_notebook_runs_and_every_cell_shows_itself(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[2] / "examples/analysis.ipynb", as_version=4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": str(tmp_path)}}).execute()
    shown = [cell.outputs[-1].data for cell in notebook.cells if cell.cell_type == "code"]
    assert shown and all("text/html" in data for data in shown)
