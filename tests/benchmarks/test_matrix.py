from click.testing import CliRunner

from benchmarks import matrix


def test_the_matrix_times_each_interface_beside_a_peer(tmp_path):
    words = ["--features", "interaction,predict", "--places", "spilled", "--stages", "2"]
    words += ["--scale", "0.001", "--data-dir", str(tmp_path)]
    result = CliRunner().invoke(matrix.main, words, catch_exceptions=False)
    rows = [line.strip("| ").split(" | ") for line in result.stdout.splitlines() if "x)" in line]
    assert [row[:2] for row in rows] == [["interaction", "spilled"], ["predict", "spilled"]]
    assert rows[0][2].endswith("xgboost-external")
    assert all(cell.endswith("x)") for row in rows for cell in row[3:6])
