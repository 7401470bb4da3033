package main

import (
	"bytes"
	"cmp"
	"errors"
	"image/color"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

const (
	pictureWidth, panelsHeight vg.Length = 900, 580
	margin, rowHeight          vg.Length = 14, 17
	thumbnailWidth             vg.Length = 30
	mostTicks                            = 7
	mostRows                             = 100 // of notes and of the legend
)

// render draws the notes, four panels, and below them the legend. Each has a space of its own.
func render(curves []curve, x axis, notes []string, format string) ([]byte, error) {
	panels := [][]*plot.Plot{nil, nil}
	for i, y := range []axis{rateAxis, bandwidthAxis, medianAxis, tailAxis} {
		p, err := panel(curves, x, y)
		if err != nil {
			return nil, err
		}
		panels[i/2] = append(panels[i/2], p)
	}
	style := plot.NewLegend().TextStyle
	style.YAlign = text.YCenter
	const inner = pictureWidth - 2*margin
	var columnWidth vg.Length
	for _, c := range curves {
		columnWidth = min(inner, max(columnWidth, thumbnailWidth+style.Width(c.name)+2*margin))
	}
	columns := int(inner / columnWidth)
	rows := (len(curves) + columns - 1) / columns
	if rows+len(notes) > mostRows {
		return nil, errors.New("there are too many curves or hosts for one picture: plot fewer results")
	}
	above, below := margin+vg.Length(len(notes))*rowHeight, margin+vg.Length(rows)*rowHeight
	height := above + panelsHeight + below

	picture, err := draw.NewFormattedCanvas(pictureWidth, height, format)
	if err != nil {
		return nil, err
	}
	whole := draw.New(picture)
	whole.FillPolygon(color.White, []vg.Point{{}, {X: pictureWidth}, {X: pictureWidth, Y: height}, {Y: height}})
	for i, note := range notes {
		whole.FillText(style, vg.Point{X: margin, Y: height - margin - (vg.Length(i)+0.5)*rowHeight}, shorten(note, style, inner))
	}
	tiles := draw.Tiles{Rows: 2, Cols: 2, PadTop: above + margin, PadBottom: below + margin, PadLeft: margin, PadRight: margin, PadX: 2 * margin, PadY: 2 * margin}
	for row, canvases := range plot.Align(panels, tiles, whole) {
		for column, canvas := range canvases {
			panels[row][column].Draw(canvas)
		}
	}
	for i, c := range curves {
		at := vg.Point{X: margin + vg.Length(i/rows)*columnWidth, Y: below - (vg.Length(i%rows)+0.5)*rowHeight}
		line, mark := looks(i)
		whole.StrokeLine2(line, at.X, at.Y, at.X+thumbnailWidth-6, at.Y)
		whole.DrawGlyph(mark, vg.Point{X: at.X + thumbnailWidth/2 - 3, Y: at.Y})
		whole.FillText(style, vg.Point{X: at.X + thumbnailWidth, Y: at.Y}, shorten(c.name, style, inner-thumbnailWidth))
	}
	var encoded bytes.Buffer
	_, err = picture.WriteTo(&encoded)
	return encoded.Bytes(), err
}

// shorten cuts out the middle of a text that is too wide.
func shorten(s string, style text.Style, width vg.Length) string {
	runes := []rune(s)
	for kept := len(runes) / 2; style.Width(s) > width; kept = kept * 9 / 10 {
		s = string(runes[:kept]) + "..." + string(runes[len(runes)-kept:])
	}
	return s
}

// looks gives each curve its own: the dashes change when the colours have run out.
func looks(i int) (draw.LineStyle, draw.GlyphStyle) {
	line, mark := plotter.DefaultLineStyle, plotter.DefaultGlyphStyle
	colours := plotutil.DarkColors
	line.Color, line.Dashes = colours[i%len(colours)], plotutil.Dashes(i/len(colours))
	mark.Color, mark.Shape = line.Color, plotutil.Shape(i)
	return line, mark
}

func panel(curves []curve, x, y axis) (*plot.Plot, error) {
	p := plot.New()
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 220}, color.Gray{Y: 220}
	p.Add(grid)
	for i, c := range curves {
		var points struct {
			plotter.XYs
			plotter.YErrors
		}
		for _, r := range slices.SortedFunc(slices.Values(c.results), func(a, b *result) int {
			return cmp.Or(cmp.Compare(a.Plan.Size, b.Plan.Size), cmp.Compare(a.Plan.Depth, b.Plan.Depth))
		}) {
			at, _, _ := x.value(r)
			if v, low, high := y.value(r); v > 0 { // empty messages move no bytes
				points.XYs = append(points.XYs, plotter.XY{X: at, Y: v})
				points.YErrors = append(points.YErrors, struct{ Low, High float64 }{max(v-low, 0), max(high-v, 0)})
			}
			p.X.Min, p.X.Max = min(p.X.Min, at), max(p.X.Max, at)
		}
		line, marks, err := plotter.NewLinePoints(points)
		if err != nil {
			return nil, err
		}
		bars, err := plotter.NewYErrorBars(points)
		if err != nil {
			return nil, err
		}
		line.LineStyle, marks.GlyphStyle = looks(i)
		bars.Color = line.Color
		if len(points.XYs) > 0 {
			p.Add(line, marks, bars)
		}
	}
	if p.Y.Min > p.Y.Max {
		p.Y.Min, p.Y.Max = 1, 1
	}
	if p.Y.Min < 1e-15 || p.Y.Max > 1e30 {
		return nil, errors.New("the results' " + y.title + " are beyond belief")
	}
	logarithmic(&p.X, x, 2)
	logarithmic(&p.Y, y, 10)
	return p, nil
}

// logarithmic widens a to whole powers of base, and labels as many of them as have room.
func logarithmic(a *plot.Axis, labels axis, base float64) {
	exponent := func(v float64) float64 { return math.Log2(v) / math.Log2(base) }
	low := math.Floor(exponent(a.Min))
	high := max(math.Ceil(exponent(a.Max)), low+1)
	var ticks plot.ConstantTicks
	tick := func(v float64) { ticks = append(ticks, plot.Tick{Value: v, Label: labels.label(v)}) }
	for e := low; e <= high; e += math.Ceil((high - low) / mostTicks) {
		v := math.Pow(base, e)
		if tick(v); base == 10 && high-low <= 2 && e < high {
			tick(2 * v)
			tick(5 * v)
		}
	}
	a.Min, a.Max, a.Scale, a.Tick.Marker = math.Pow(base, low), math.Pow(base, high), plot.LogScale{}, ticks
	a.Label.Text, a.Label.Padding = labels.title, 4
}
