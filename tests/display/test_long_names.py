"""Long names in plots, judged by where matplotlib really puts each piece of text."""

import time
from itertools import combinations, cycle, islice

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import devicelab as lab
from devicelab.display import canvas
from devicelab.hardware.memory_split import MemorySplit, Part

CARDS = [
    "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition",
    "NVIDIA GeForce RTX 4070 Ti SUPER",
    "AMD Radeon(TM) RX 7900 XTX",
]


def grid(names):
    return lab.plot.compatibility({"2.7, CUDA 12.8": ["sm_80"], "the whole file": ["sm_120"]}, names, "Cards")


def numbering(names):
    lab.gpus(names, env={"CUDA_VISIBLE_DEVICES": "0,2,1"}, visible_device_list="0")._repr_mimebundle_()


def libraries(names):
    parts = tuple(Part(f"{name}.so.9", "other libraries", 400, 5, 5, 5, 700) for name in names)
    lab.plot.libraries(MemorySplit(parts), "Sizes", most=len(names))


@pytest.fixture
def figures(monkeypatch):
    drawn, picture = [], canvas.picture

    def keep(figure, alt):
        drawn.append(figure)
        return picture(figure, alt)

    monkeypatch.setattr(canvas, "picture", keep)
    return drawn


def readable_texts(figure):
    """Each text but the title, on one line. None may touch another, leave the figure, or spill out of its box."""
    FigureCanvasAgg(figure).draw()
    texts = []
    for axes in figure.axes:
        written = [text for text in axes.texts if text.get_text()]
        texts += written
        if axes.axison:
            texts += axes.get_yticklabels()
            texts += [label for label in axes.get_xticklabels() if label.get_position()[0] <= axes.get_xlim()[1]]
        else:
            for box in (patch.get_window_extent() for patch in axes.patches):
                for extent in (text.get_window_extent() for text in written):
                    assert not box.overlaps(extent) or box.count_contains(extent.corners()) == 4
    extents = [(text.get_text(), text.get_window_extent()) for text in [*texts, *figure.texts]]
    assert [text for text, extent in extents if figure.bbox.count_contains(extent.corners()) < 4] == []
    assert [(one, other) for (one, a), (other, b) in combinations(extents, 2) if a.overlaps(b)] == []
    return [" ".join(text.get_text().split()) for text in texts]


@pytest.mark.parametrize("count", [1, 5, 12])
@pytest.mark.parametrize("draw", [grid, numbering, libraries])
def test_names_are_whole_and_clear_of_their_neighbours(figures, draw, count):
    names = [f"{name} #{number}#" for number, name in enumerate(islice(cycle(CARDS), count))]
    draw(names)
    texts = readable_texts(figures[-1])
    assert [name for name in names if not any(name in text for text in texts)] == []


@pytest.mark.parametrize("name", ["W" * 9000, "RTX " * 3000], ids=["one word", "many words"])
@pytest.mark.parametrize("draw", [grid, numbering, libraries])
def test_an_absurd_name_is_drawn_quickly_and_said_to_be_shortened(figures, draw, name):
    start = time.process_time()
    draw([name, "T4", name])
    assert time.process_time() - start < 10
    assert sum("(shortened)" in text for text in readable_texts(figures[-1])) >= 2
    assert figures[-1].get_figheight() < 12


def test_cards_that_are_left_out_of_the_grid_are_counted(figures):
    assert "left out" not in grid(["T4"] * 12).alt
    assert "2 others left out" in grid(["T4"] * 14).alt
    assert "2 others left out" in figures[-1].get_suptitle()
