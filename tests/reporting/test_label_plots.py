import io

import geopandas
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from shapely import box

import pymc_hidden_ising as pmhi


def probabilities(index):
    high = np.linspace(0.1, 0.9, len(index))
    return pd.DataFrame({-1: 1 - high, 1: high}, index)


def test_a_masked_lattice_is_drawn_in_place():
    mask = np.array([[1, 0, 1], [1, 1, 0]], bool)
    lattice = pmhi.graphs.lattice((2, 3), mask=mask)
    table = probabilities(lattice.nodes)
    image = pmhi.plot_labels(table.iloc[::-1], lattice).axes[0].images[0].get_array()
    np.testing.assert_array_equal(image.mask, ~mask)
    np.testing.assert_array_equal(image[mask], table[1])


def test_networks_and_maps_are_matched_by_id():
    table = probabilities(list("abc"))
    axes = pmhi.plot_labels(table, nx.path_graph("cab")).axes[0]
    np.testing.assert_array_equal(axes.collections[-1].get_array(), table[1][list("cab")])
    areas = geopandas.GeoDataFrame(
        geometry=[box(i, 0, i + 1, 1) for i in range(3)], index=list("bca")
    )
    axes = pmhi.plot_labels(table, areas, state=-1).axes[0]
    np.testing.assert_array_equal(axes.collections[0].get_array(), table[-1][list("bca")])
    with pytest.raises(ValueError, match="set_index"):
        pmhi.plot_labels(table, areas.reset_index())


def test_a_volume_is_drawn_in_slices():
    volume = pmhi.graphs.lattice((3, 4, 9), by_axis=True)
    table = probabilities(volume[0].nodes)
    assert sum(bool(axes.images) for axes in pmhi.plot_labels(table, volume).axes) == 6
    axes = pmhi.plot_labels(table, volume, slices=2, axis=0).axes[0]
    np.testing.assert_array_equal(
        axes.images[0].get_array(), table[1].to_numpy().reshape(3, 4, 9)[2]
    )
    with pytest.raises(ValueError, match="slices must name"):
        pmhi.plot_labels(table, volume, slices=[9])


def test_a_panel_on_points_gets_a_picture_for_each_period():
    table = probabilities(pd.MultiIndex.from_product([["$1990", "$2000$"], list("abc")]))
    points = pd.DataFrame({"x": [0, 1, 2], "y": 0}, list("cab"))
    figure = pmhi.plot_labels(table, points, uncertainty=True)
    for axes, period in zip(figure.axes, table.index.levels[0], strict=False):
        assert (axes.get_title(), axes.title.get_parse_math()) == (period, False)
        np.testing.assert_allclose(
            axes.collections[0].get_array(), table.loc[period].min(axis=1)[list("cab")]
        )


def test_a_labelling_is_drawn_with_a_colour_for_each_state():
    image = pmhi.plot_labels(pd.Series([-1, 1, 1, -1]), (2, 2)).axes[0].images[0]
    assert (image.get_array().tolist(), image.cmap.N) == ([[0, 1], [1, 0]], 2)


def drawn(labels, **options):
    """The name that the colour bar gives to each cell's colour."""
    axes, bar = pmhi.plot_labels(labels, (1, len(labels)), **options).axes
    image, names = axes.images[0], [text.get_text() for text in bar.get_yticklabels()]
    by_colour = dict(zip(map(tuple, image.to_rgba(bar.get_yticks())), names, strict=True))
    assert len(by_colour) == len(names)
    return [by_colour.get(tuple(colour)) for colour in image.to_rgba(image.get_array())[0]]


THREE = pd.DataFrame([[0.1, 0.2, 0.7], [0.8, 0.1, 0.1], [np.nan] * 3])


@pytest.mark.parametrize(
    ("labels", "names", "expected"),
    [
        (pd.Series([3.0, 0.0, np.nan, 2.0]), None, ["3", "0", None, "2"]),
        (pd.Series([-1.0, 1.0]), ["low", "high"], ["low", "high"]),
        (pd.Series([-1, -1]), ["low", "high"], ["low", "low"]),
        (pd.Series([2, None, 1], dtype="Int64"), list("abc"), ["c", None, "b"]),
        (pd.Series([5, 9]), {9: "nine"}, ["5", "nine"]),
        (pd.Series(["WM", None, "L1"]), None, ["WM", None, "L1"]),
        (pd.Series(pd.Categorical(["b", "a"], list("cba"), ordered=True)), None, ["b", "a"]),
        (pd.Series([True, True]), None, ["True", "True"]),
        (pd.Series([True, False]), ["null", "found"], ["found", "null"]),
        (pd.DataFrame({"label": [2, 0]}), None, ["2", "0"]),
        (THREE, ["CSF", "grey", "white"], ["white", "CSF", None]),
    ],
)
def test_every_kind_of_label_has_the_colour_of_its_name(labels, names, expected):
    assert drawn(labels, names=names) == expected


@pytest.mark.parametrize("count", [7, 20, 60])
def test_classes_get_different_colours(count):
    image = pmhi.plot_labels(pd.Series(range(count)), (1, count)).axes[0].images[0]
    assert len(np.unique(image.to_rgba(image.get_array())[0], axis=0)) == count


def test_other_numbers_are_not_clipped():
    assert pmhi.plot_labels(pd.Series([-0.5, 2.5]), (1, 2)).axes[0].images[0].get_clim() == (
        -0.5,
        2.5,
    )


def test_a_saved_table_is_drawn_once_its_index_is_read_as_one():
    text = THREE.to_csv()
    with pytest.raises(ValueError, match=r"'Unnamed: 0' do not.*index_col=0"):
        pmhi.plot_labels(pd.read_csv(io.StringIO(text)), (1, 3))
    saved = pd.read_csv(io.StringIO(text), index_col=0)
    assert drawn(saved) == ["2", "0", None]
    for state in (1, "b"):
        axes, bar = pmhi.plot_labels(saved, (1, 3), state=state, names=list("abc")).axes
        assert (axes.images[0].get_array().tolist(), bar.get_ylabel()) == (
            [[0.2, 0.1, None]],
            "P(b)",
        )


def test_a_coupling_is_drawn_on_its_own_points_with_a_picture_for_each_group(rng):
    points = pd.DataFrame(rng.random((12, 2)), list("abcdefghijkl"))
    coupling = pmhi.graphs.nearest_neighbors(points, 2, groups=["left"] * 6 + ["right"] * 6)
    coupling = coupling.reweighted(lambda i, j: 2).normalized().reindex(points.index[::-1])
    table = probabilities(coupling.nodes)
    axes = pmhi.plot_labels(table, coupling).axes[1]
    dots, right = axes.collections[0], points.index[6:]
    assert (axes.get_title(), axes.get_aspect()) == ("right", 1)
    np.testing.assert_array_equal(
        dots.get_offsets().compressed(), points.loc[right].to_numpy().ravel()
    )
    np.testing.assert_array_equal(dots.get_array().compressed(), table[1][right])


def test_touching_hexagons_are_drawn_equally_far_apart():
    spots = pmhi.graphs.hexagonal([0, 0, 1], [0, 2, 1])
    xy = pmhi.plot_labels(probabilities(spots.nodes), spots).axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(np.linalg.norm(xy - np.roll(xy, 1, axis=0), axis=1), 1)
    with pytest.raises(ValueError, match="pixel coordinates"):
        pmhi.plot_labels(probabilities(spots.nodes), spots, background=np.ones((9, 9)))
    pixels = np.array([[1, 1], [7, 1], [4, 6]])
    axes = pmhi.plot_labels(probabilities(spots.nodes), pixels, background=np.ones((9, 9))).axes[0]
    assert axes.get_ylim() == (8.5, -0.5)


def test_a_background_is_sliced_with_its_volume(rng):
    colours, table = rng.random((3, 4, 5, 3)), probabilities(range(60))
    under, over = pmhi.plot_labels(table, (3, 4, 5), slices=2, background=colours).axes[0].images
    np.testing.assert_array_equal(under.get_array(), colours[:, :, 2])
    assert over.get_alpha() < 1
    with pytest.raises(ValueError, match="lattice's shape"):
        pmhi.plot_labels(table, (3, 4, 5), background=colours[0])


@pytest.mark.parametrize("own_axes", [False, True])
@pytest.mark.parametrize("layout", [(2, 2), nx.path_graph(4)])
def test_the_colour_bar_is_neither_clipped_nor_on_the_data(layout, own_axes):
    ax = plt.subplots(figsize=(5, 4))[1] if own_axes else None
    figure = pmhi.plot_labels(pd.Series(["Layer 1", "Deep white matter"] * 2), layout, ax=ax)
    figure.canvas.draw()
    picture, bar = figure.axes[0].bbox, figure.axes[1].get_tightbbox()
    assert picture.x1 < bar.x0 < bar.x1 <= figure.bbox.x1
    assert figure.axes[0].get_aspect() == 1
