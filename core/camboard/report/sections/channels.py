"""Shows which channels make a map, in histograms, tables and pictures."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from camboard.channel_meaning import ChannelMeaning
from camboard.channels import channels_of
from camboard.data.images import png_bytes
from camboard.explain.cell import NO_EVIDENCE, Cell
from camboard.explain.result import Result
from camboard.methods import METHODS
from camboard.report.blocks import Block, Chart, Charts, Grid, Row, Section, Series, Table, Text, Tile, heading
from camboard.report.render.arrangement import arrange
from camboard.report.render.drawable import ModelNames
from camboard.report.sections.charts import histogram
from camboard.report.sections.comparison import section_of
from camboard.report.sections.tiles import cell_grids, map_tile, photo_tile, tiled
from camboard.report.style import Style
from camboard.similarity import correlation
from camboard.util.text import counted, listed

MOST_HISTOGRAMS, GALLERY_CHANNELS = 24, 6
_SHARE = "A channel's share is how much of the map goes when it alone is switched off, so shares may add up past 100%."
_SIGNS = "A channel right of zero counts for the class, and one left of zero against it."
_MIXED_SIGNS = "Some of these layers have negative activations, where a negative weight counts for the class."


def with_channels(result: Result) -> Result:
    """The result without the cells of methods of the whole model, which have no channels."""
    return replace(result, cells=[cell for cell in result.cells if cell.has_layer])


def split_cell(result: Result, cell: Cell) -> Cell:
    """The cell to split into channels: this one, or for a method such as Guided Grad-CAM, the map inside it."""
    if not (inside := METHODS[cell.method].inside):
        return cell
    values = channels_of(cell).without(())
    window = result.runs[cell.model].structure[cell.layer].window
    note = cell.note or (None if values.max() > 0 else NO_EVIDENCE)
    return replace(cell, method=inside, map=values, window=window, note=note)


def shown_part(result: Result, cell: Cell) -> Result:
    """The result, narrowed to the cells with this one's image, method and class, for every model and layer."""
    cells = [one for one in result.cells if (one.image, one.class_slot) == (cell.image, cell.class_slot)]
    by_default = not result.study.question.methods  # then each model has one method, its own
    return replace(result, cells=[one for one in cells if by_default or one.method == cell.method])


def cells_like(result: Result, cell: Cell) -> list[Cell]:
    """The cells of `shown_part`, ready to be split into their channels."""
    return [split_cell(result, other) for other in shown_part(result, cell).cells]


def _weight_chart(cell: Cell, names: ModelNames, picked: ChannelMeaning | None) -> Chart:
    channels, title = channels_of(cell), cell.layer
    bars = histogram(channels.weights, list(names).index(cell.model), bins=16 if len(channels.weights) < 200 else 32)
    series = [bars]
    if picked and (picked.cell.model, picked.cell.layer) == (cell.model, cell.layer):
        series.append(Series(shape="dashes", x=[float(channels.weights[picked.index])] * 2, y=[0, max(bars.y)]))
        title = f"{title}; the dotted line is channel {picked.index}"
    measure = "weight" if channels.has_weights else "mean gradient"
    return Chart(title=title, x_title=measure, y_title="channels", series=series)


def histograms(cells: Sequence[Cell], names: ModelNames, picked: ChannelMeaning | None = None) -> list[Block]:
    """A histogram of each cell's channel weights, with a row per model and a column per layer."""
    blocks: list[Block] = []
    shown = sorted(cells, key=lambda cell: cell.depth)[:MOST_HISTOGRAMS]
    panels = arrange([cell for cell in cells if cell in shown], Style(rows="model", columns="layer"), names)
    for row in (row for panel in panels for row in panel.rows):
        charts = [_weight_chart(cell, names, picked) if cell else None for cell in row.cells]
        blocks.append(heading(row.heading.text))
        blocks.append(Charts(charts=charts, per_row=max(3, len(charts))))
    limit = f" The deepest {MOST_HISTOGRAMS} are shown." if len(shown) < len(cells) else ""
    signs = _MIXED_SIGNS if any(cell.activation.min() < 0 for cell in shown) else _SIGNS
    return [*blocks, Text(text=f"{signs} Each histogram has its own scale.{limit}", tone="help")]


def summary(cells: Sequence[Cell], names: ModelNames) -> Table:
    """A row per cell, with how many of its channels carry the map, count against the class, or are dead."""
    rows: list[Row] = []
    for cell in cells:
        found = channels_of(cell)
        counts = (None, None) if cell.note else (found.carriers, int(found.negative.sum()))
        rows.append([names[cell.model], cell.layer, len(found.weights), *counts, int(found.dead.sum())])
    return Table(
        title="How few channels carry each map",
        columns=["Model", "Layer", "Channels", "Carry 90%", "Against", "Dead"],
        rows=rows,
        help="Without the channels that carry a map, 90% of it is gone. If those are few, it rests on few features. "
        "Dead channels are zero all over this image; many, in every image, are wasted capacity.",
    )


def sentence(cell: Cell) -> str:
    """The counts of `summary` for one cell, in words."""
    found = channels_of(cell)
    if cell.note:
        return f"This map is blank, so it has no strongest channels. {cell.note}"
    carried = f"{found.carriers} of {len(found.weights)} channels carry 90% of this map."
    if inside := METHODS[cell.method].inside:
        own, other = METHODS[cell.method].title, METHODS[inside].title
        carried = f"{own} has no channels of its own, so this is about the {other} map inside it. {carried}"
    if cell.seen:
        carried = f"{carried} The model changes the image inside, so they are drawn on what the network saw."
    against, dead = found.negative.sum(), found.dead.sum()
    return f"{carried} The layer has {against} counting against “{cell.label}”, and {dead} dead on this image."


def channel_table(cell: Cell) -> Table:
    """A row for each of a cell's channels, strongest first."""
    found = channels_of(cell)
    columns = found.weights, 100 * found.shares, np.nan_to_num(cell.activation).max((1, 2))
    states = np.where(found.dead, "dead", np.where(found.negative, "against", ""))
    rows: list[Row] = [[at, *(float(column[at]) for column in columns), str(states[at])] for at in found.strongest]
    names = ["Channel", "Weight" if found.has_weights else "Mean gradient", "Share (%)", "Peak activation", "State"]
    meaning = f"{_SHARE} Tick rows to switch them off."
    return Table(columns=names, rows=rows, help=meaning)


def carried(cell: Cell, colour: int) -> Charts:
    """A curve of the share of the map that goes without the strongest 1, 2, 3 and more channels."""
    shares = channels_of(cell).carried
    series = Series(shape="line", x=list(map(float, range(1, len(shares) + 1))), y=shares.tolist(), colour=colour)
    chart = Chart(
        title="", x_title="strongest channels off", y_title="share of the map lost", series=[series], y_range=(0, 1.02)
    )
    return Charts(charts=[chart], per_row=1)


def gallery(cell: Cell, style: Style) -> list[Block]:
    """The photo, and the activations of the strongest channels, each with its share."""
    if cell.note:
        return []
    found, tiles = channels_of(cell), []
    for at in found.strongest[:GALLERY_CHANNELS]:
        lines = [f"channel {at}", f"{found.shares[at]:z.1%} of the map"]
        tiles.append(
            map_tile(np.nan_to_num(cell.activation[at]) * found.sign(at), cell.backdrop, style, lines, side=260)
        )
    meaning = f"The strongest channels, each with where it fires. {_SHARE}"
    return [
        Grid(rows=tiled([photo_tile(cell.photo, 260), *tiles], GALLERY_CHANNELS + 1)),
        Text(text=meaning, tone="help"),
    ]


def channel_options(cell: Cell) -> dict[str, str]:
    """A caption for each channel by its number, strongest first."""
    found = channels_of(cell)
    return {str(at): f"channel {at}" + ("" if cell.note else f" ({found.shares[at]:z.1%})") for at in found.strongest}


def meaning_sentence(channel: ChannelMeaning, is_untrained: bool = False) -> str:
    """What the channel does to the map, and which classes it raises."""
    cell, name = channel.cell, f"channel {channel.index}"
    share, is_silent = channels_of(cell).shares[channel.index], not (channel.map > 0).any()
    said = [f"Without {name}, this map {'loses' if share >= 0 else 'gains'} {abs(share):.1%} of its heat."]
    if cell.note or not channel.map.any():
        said = [] if channel.map.any() else [f"Channel {channel.index} is silent on this image."]
    if channel.sign < 0:
        said.append("It adds to the map where it is negative, so all that follows is about its negative values.")
    if channel.classes and not is_untrained:
        classes = listed((f"“{label}”" for label in channel.classes), len(channel.classes))
        how = f"Turned on, {name} would raise" if is_silent else f"On this image, {name} raises"
        said.append(f"{how} {'these most: ' if len(channel.classes) > 1 else ''}{classes}.")
    return " ".join(said)


def meaning_blocks(channel: ChannelMeaning, style: Style, source: str) -> list[Block]:
    """The channel's map on this image, and its patches. `source` says where those are from."""
    here = max(0, channel.map.max())
    own = map_tile(channel.map, channel.cell.backdrop, style, ["On this image", f"strength {here:.3g}"], here or 1, 260)
    patches = [
        Tile(image=png_bytes(one.picture), lines=[one.image, f"strength {one.strength:.3g}"]) for one in channel.patches
    ]
    images = f"{counted(channel.searched, 'image')} {source}"
    said = f"Beside it are the patches that excite it most, among {images}. A weak one says little."
    return [
        Grid(rows=tiled([own, *patches], GALLERY_CHANNELS + 1)),
        Text(text=said if patches else f"It fires in none of {images}.", tone="help"),
    ]


def target_blocks(maps: Result, style: Style) -> list[Block]:
    """The maps that have a channel as their target."""
    said = f"These maps show what makes {maps.cells[0].label} fire, as the others show what speaks for a class."
    return [Text(text=said), *cell_grids(maps.cells, style, maps.short_names)]


def switched_off(cell: Cell, style: Style, strongest: int, ticked: Collection[int], negative: bool) -> Grid:
    """Three pictures: the map with all its channels, the map without the chosen ones, and the map of those alone.

    Chosen are so many of the `strongest`, the `ticked` channels, and with `negative` all that count against the class.
    """
    found = channels_of(cell)
    off = {*found.strongest[:strongest], *ticked}
    if negative:
        off |= set(np.flatnonzero(found.negative).tolist())
    whole, rest = found.without(()), found.without(off)
    scale = float(np.abs(whole).max() if style.signed else whole.max(initial=0))
    r = correlation(np.maximum(whole, 0), np.maximum(rest, 0))
    kept = np.maximum(rest, 0).sum() / (np.maximum(whole, 0).sum() or 1)
    left = f"{kept:.1%} of its heat · r {r:.2f} with all" if np.isfinite(r) else "no positive evidence left"
    which = f"Channel{'s' if len(off) > 1 else ''} {listed(map(str, sorted(off)), 8)}" if off else "No channel"
    tiles = [
        map_tile(whole, cell.backdrop, style, ["All channels", f"peak {whole.max():.3g}"]),
        map_tile(rest, cell.backdrop, style, [f"{len(off)} off, same scale", left], scale),
        map_tile(whole - rest, cell.backdrop, style, [f"{which} alone", f"peak {(whole - rest).max():.3g}"], scale),
    ]
    return Grid(rows=tiled(tiles, 3))


def weight_blocks(cells: Sequence[Cell], names: ModelNames, picked: ChannelMeaning | None = None) -> list[Block]:
    """The histograms of these cells' channel weights, and how few channels carry each map."""
    return [*histograms(cells, names, picked), summary(cells, names)]


def channels_section(result: Result, cell: Cell, blocks: Sequence[Block] | None = None) -> Section:
    """The report's section on a cell's channels. By default it shows the channel weights of all its `cells_like`."""
    names = result.short_names
    said = f"{names[cell.model]} at {cell.layer}, {METHODS[cell.method].title} on {cell.image}: {sentence(cell)}"
    shown = weight_blocks(cells_like(result, cell), names) if blocks is None else list(blocks)
    # By default it only follows a comparison, and is too fine a point for the report's summary.
    return section_of(result.of_image(cell.image), "Channel weights", [said], shown, "" if blocks is None else said)
