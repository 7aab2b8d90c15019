from hypothesis import given
from hypothesis import strategies as st

from edgetpu_pipeline.report.charts import Axis
from edgetpu_pipeline.report.graph_layout import lay_out


@st.composite
def graphs(draw):
    count = draw(st.integers(5, 40))
    return [sorted(draw(st.sets(st.integers(0, node - 1), max_size=3))) if node else [] for node in range(count)]


@given(graphs())
def test_edges_run_downward_and_pass_under_no_node(producers):
    cells = lay_out(producers)
    assert len(set(cells)) == len(cells)
    for node, feeding in enumerate(producers):
        for start in (cells[producer] for producer in feeding):
            assert start.row < cells[node].row
            assert not {(row, start.lane) for row in range(start.row + 1, cells[node].row)} & set(cells)


def test_a_chain_is_straight_and_a_skip_connection_takes_one_more_lane():
    assert lay_out([[], [0], [1]]) == [(0, 0), (1, 0), (2, 0)]
    assert lay_out([[], [0], [0, 1]]) == [(0, 0), (1, 1), (2, 0)]


def test_an_unrolled_loop_stays_narrow():
    producers = [[], [0]]
    for _ in range(100):  # Each step takes a slice of the input, and the step before.
        producers += [[0], [len(producers) - 1, len(producers)]]
    assert max(cell.lane for cell in lay_out(producers)) <= 2


@given(st.lists(st.floats(-1e9, 1e9), min_size=1))
def test_an_axis_covers_its_values_with_a_few_ticks(values):
    axis = Axis.covering(values, least_span=1)
    assert axis.low <= min(values) + 1e-6 and max(values) - 1e-6 <= axis.high
    assert 2 <= len(axis.ticks) <= 8


def test_a_missing_value_breaks_the_line():
    assert Axis(0, 10, 5).line([0, 10, None, 5]) == "M12.50 100.00L37.50 0.00M87.50 50.00"
