package main

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

type plotCommand struct {
	Files  []string `arg:"" name:"file" help:"The output of --json, best from a sweep."`
	Output string   `short:"o" placeholder:"FILE.svg" help:"Where to write the picture (stdout)."`
}

// A curve is the results that differ only along the horizontal axis.
type curve struct {
	name    string
	results []*result
}

// An axis places results and labels their values.
type axis struct {
	title string
	// value returns a result's figure, and its lowest and highest among repeats.
	value func(*result) (v, low, high float64)
	label func(float64) string
}

func exactly(v float64) (_, low, high float64) { return v, v, v }

var (
	// A logarithmic axis has no zero, so empty messages stand at one half.
	sizeAxis = axis{"request size",
		func(r *result) (_, _, _ float64) { return exactly(max(float64(r.Plan.Size), 0.5)) },
		func(v float64) string { return byteSize(v).String() }}
	depthAxis = axis{"depth",
		func(r *result) (_, _, _ float64) { return exactly(max(float64(r.Plan.Depth), 1)) },
		func(v float64) string { return fmt.Sprint(v) }}
	rateAxis = axis{"operations a second",
		func(r *result) (_, _, _ float64) {
			if s := r.Spread; s != nil && s.OpsPerSec[0] > 0 {
				return r.OpsPerSec, s.OpsPerSec[0], s.OpsPerSec[1]
			}
			return exactly(r.OpsPerSec)
		}, formatRate}
	latencyAxis = axis{"median round trip",
		func(r *result) (_, _, _ float64) {
			if s := r.Spread; s != nil && s.P50[0] > 0 {
				return float64(r.Latency.P50), float64(s.P50[0]), float64(s.P50[1])
			}
			return exactly(float64(r.Latency.P50))
		}, func(v float64) string { return formatTime(time.Duration(v)) }}
)

func (c *plotCommand) Run(con console) error {
	files := make([][]*result, len(c.Files))
	for i, path := range c.Files {
		var err error
		if files[i], err = loadResults(path); err != nil {
			return err
		}
	}
	// Size runs across, unless only the depth varies.
	x, other := depthAxis, sizeAxis
	if slices.ContainsFunc(slices.Concat(files...), func(r *result) bool { return r.Plan.Size != files[0][0].Plan.Size }) {
		x, other = sizeAxis, depthAxis
	}
	var curves []curve
	for i, results := range files {
		for _, r := range results {
			v, _, _ := other.value(r)
			name := fmt.Sprintf("%s, %s %s", r.Transport, other.title, other.label(v))
			if len(files) > 1 {
				name = strings.TrimSuffix(filepath.Base(c.Files[i]), ".json") + ": " + name
			}
			at := slices.IndexFunc(curves, func(c curve) bool { return c.name == name })
			if at < 0 {
				at, curves = len(curves), append(curves, curve{name: name})
			}
			curves[at].results = append(curves[at].results, r)
		}
	}
	svg, err := render(curves, x)
	if err != nil {
		return err
	}
	if c.Output != "" {
		return os.WriteFile(c.Output, svg, 0o666)
	}
	_, err = con.out.Write(svg)
	return err
}

// render draws rate above latency.
func render(curves []curve, x axis) ([]byte, error) {
	rate, err := panel(curves, x, rateAxis)
	if err != nil {
		return nil, err
	}
	latency, err := panel(curves, x, latencyAxis)
	if err != nil {
		return nil, err
	}
	const width, height, legendWidth, pad = 760, 560, 210, 10
	picture := vgsvg.New(width, height)
	whole := draw.New(picture)
	whole.FillPolygon(rate.BackgroundColor, []vg.Point{{}, {X: width}, {X: width, Y: height}, {Y: height}})
	legend := rate.Legend
	legend.Top, legend.Left, legend.Padding = true, true, 5
	legend.Draw(draw.Crop(whole, width-legendWidth, 0, 0, -2*pad))
	rate.Legend, latency.Legend = plot.NewLegend(), plot.NewLegend()

	tiles := draw.Tiles{Rows: 2, Cols: 1, PadTop: pad, PadBottom: pad, PadLeft: pad, PadRight: legendWidth + pad, PadY: 2 * pad}
	canvases := plot.Align([][]*plot.Plot{{rate}, {latency}}, tiles, whole)
	rate.Draw(canvases[0][0])
	latency.Draw(canvases[1][0])
	var svg bytes.Buffer
	_, err = picture.WriteTo(&svg)
	return svg.Bytes(), err
}

func panel(curves []curve, x, y axis) (*plot.Plot, error) {
	p := plot.New()
	p.Add(plotter.NewGrid())
	for i, c := range curves {
		var points struct {
			plotter.XYs
			plotter.YErrors
		}
		for _, r := range slices.SortedFunc(slices.Values(c.results), func(a, b *result) int {
			return cmp.Or(cmp.Compare(a.Plan.Size, b.Plan.Size), cmp.Compare(a.Plan.Depth, b.Plan.Depth))
		}) {
			at, _, _ := x.value(r)
			v, low, high := y.value(r)
			points.XYs = append(points.XYs, plotter.XY{X: at, Y: v})
			points.YErrors = append(points.YErrors, struct{ Low, High float64 }{max(v-low, 0), max(high-v, 0)})
		}
		line, marks, err := plotter.NewLinePoints(points)
		if err != nil {
			return nil, err
		}
		bars, err := plotter.NewYErrorBars(points)
		if err != nil {
			return nil, err
		}
		color := plotutil.DarkColors[i%len(plotutil.DarkColors)]
		line.Color, marks.Color, bars.Color, marks.Shape = color, color, color, plotutil.Shape(i)
		p.Add(line, marks, bars)
		p.Legend.Add(c.name, line, marks)
	}
	logarithmic(&p.X, x, 2)
	logarithmic(&p.Y, y, 10)
	return p, nil
}

// logarithmic widens a to whole powers of base, and labels at most ten of them.
func logarithmic(a *plot.Axis, labels axis, base float64) {
	exponent := func(v float64) float64 { return math.Log2(v) / math.Log2(base) }
	low := math.Floor(exponent(a.Min))
	high := max(math.Ceil(exponent(a.Max)), low+1)
	var ticks plot.ConstantTicks
	for e := low; e <= high; e += math.Ceil((high - low + 1) / 10) {
		v := math.Pow(base, e)
		ticks = append(ticks, plot.Tick{Value: v, Label: labels.label(v)})
	}
	a.Min, a.Max, a.Scale, a.Tick.Marker = math.Pow(base, low), math.Pow(base, high), plot.LogScale{}, ticks
	a.Label.Text = labels.title
}
