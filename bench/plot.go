package main

import (
	"bytes"
	"cmp"
	"image/color"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

var kindColors = map[kind]color.Color{
	kindGoxio: color.RGBA{0x1f, 0x6f, 0xc4, 0xff},
	kindFloor: color.RGBA{0xc0, 0xc0, 0xc0, 0xff},
	kindPeer:  color.RGBA{0xe6, 0x9a, 0x2e, 0xff},
}

// drawHeats draws a panel of bars for each workload on one transport.
func drawHeats(transport string, rs results) ([]byte, error) {
	grid, most := make([][]*plot.Plot, 2), 0
	for i, w := range panels {
		title := heat(transport, w.workload)
		records := slices.DeleteFunc(slices.Clone(rs), func(r *record) bool { return r.heat != title || len(r.rounds) == 0 })
		p, err := drawBars(title, records, w.metric)
		if err != nil {
			return nil, err
		}
		grid[i/2], most = append(grid[i/2], p), max(most, len(records))
	}
	const width, pad = 760, 14
	height := vg.Length(2*(17*most+40) + 3*pad)
	picture := vgsvg.New(width, height)
	whole := draw.New(picture)
	whole.FillPolygon(color.White, []vg.Point{{}, {X: width}, {X: width, Y: height}, {Y: height}})
	canvases := plot.Align(grid, draw.Tiles{Rows: 2, Cols: 2, PadX: 2 * pad, PadY: 2 * pad, PadTop: pad, PadBottom: pad, PadLeft: pad, PadRight: pad}, whole)
	for i := range panels {
		grid[i/2][i%2].Draw(canvases[i/2][i%2])
	}
	var svg bytes.Buffer
	_, err := picture.WriteTo(&svg)
	return svg.Bytes(), err
}

// drawBars puts the best on top. A bar is the median, and a whisker spans the rounds.
func drawBars(title string, records results, m metric) (*plot.Plot, error) {
	slices.SortFunc(records, func(a, b *record) int { return cmp.Compare(a.spread(m).median, b.spread(m).median) })
	p := plot.New()
	p.Title.Text, p.Title.Padding = title+": "+m.name, 8
	if !m.higherIsBetter {
		slices.Reverse(records)
		p.Title.Text += " (less is better)"
	}
	var names []string
	for i, r := range records {
		s, y := r.spread(m), float64(i)
		bar, err := plotter.NewBarChart(plotter.Values{s.median}, 11)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.Color, bar.LineStyle.Width = true, y, kindColors[r.kind], 0
		whisker, err := plotter.NewLine(plotter.XYs{{X: s.low, Y: y}, {X: s.high, Y: y}})
		if err != nil {
			return nil, err
		}
		figure, err := plotter.NewLabels(plotter.XYLabels{XYs: plotter.XYs{{X: s.high, Y: y}}, Labels: []string{m.format(s.median)}})
		if err != nil {
			return nil, err
		}
		figure.Offset.X, figure.TextStyle[0].YAlign = 4, text.YCenter
		p.Add(bar, whisker, figure)
		names = append(names, r.label())
	}
	if len(names) > 0 {
		p.NominalY(names...)
	}
	p.HideX()
	// A viewer that lacks the font takes another. None is wider than this, so no name runs under its bar.
	p.Y.Tick.Label.Font.Variant, p.Y.Tick.Label.Font.Size = "Mono", 8
	return p, nil
}
